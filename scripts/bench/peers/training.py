"""What the peers share: arguments, data, batches and the clock."""

import argparse
import gzip
import json
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEARNING_RATE = 0.001
Data = tuple[NDArray[Any], NDArray[Any]]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    for name in ("--rank", "--workers", "--batch", "--steps", "--warmup"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--addresses", type=lambda text: text.split(","), required=True)
    parser.add_argument("--layers", type=lambda text: list(map(int, text.split(","))))
    parser.add_argument("--fashion", help="Fashion-MNIST's folder, for ReLU and cross-entropy")
    parser.add_argument("--table", help="a CSV file, for tanh and the mean squared error")
    parser.add_argument("--evaluate", action="store_true")
    return parser


def read_fashion(folder: str, split: str, part: slice = slice(None)) -> Data:
    def read(kind: str, header_bytes: int) -> NDArray[np.uint8]:
        with gzip.open(f"{folder}/{split}-{kind}-ubyte.gz") as file:
            return np.frombuffer(file.read(), np.uint8, offset=header_bytes)

    pixels = read("images-idx3", 16).reshape(-1, 784)[part].astype(np.float32)
    pixels /= 255
    return pixels, read("labels-idx1", 8)[part].astype(np.int64)


def read_own_part(arguments: argparse.Namespace) -> Data:
    part = slice(arguments.rank, None, arguments.workers)
    if arguments.fashion:
        return read_fashion(arguments.fashion, "train", part)
    table = np.loadtxt(arguments.table, np.float32, delimiter=",", skiprows=1)[part]
    return table[:, :-1].copy(), table[:, -1:].copy()


def batches(arguments: argparse.Namespace, rows: int) -> Iterator[NDArray[np.int64]]:
    """Yields this rank's row numbers for ever, shuffled anew each epoch."""
    generator = np.random.default_rng(arguments.rank)
    size = arguments.batch // arguments.workers
    while True:
        order = generator.permutation(rows)
        for start in range(0, rows - size + 1, size):
            yield order[start:start + size]


class Clock:
    def __init__(self, warmup: int) -> None:
        self._warmup = warmup
        self._ends: dict[float, float] = {}

    def step_taken(self, step: float) -> None:
        if not self._ends:
            print("step 1 taken", flush=True)
        self._ends[step] = time.monotonic()

    def report(self, figures: dict[str, float], versions: dict[str, str]) -> None:
        first, last = min(step for step in self._ends if step >= self._warmup), max(self._ends)
        rate = (last - first) / (self._ends[last] - self._ends[first])
        print(json.dumps({"rate": rate, **figures, "versions": versions}), flush=True)
