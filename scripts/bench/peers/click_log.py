"""What the scripts that train on the click log share: its rows, the first weights and the AUC."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.peers import training

Array = NDArray[Any]


def make_parser(*modes: str) -> argparse.ArgumentParser:
    parser = training.make_parser()
    parser.add_argument("--log", required=True, help="the folder that clicks.py wrote")
    parser.add_argument("--mode", choices=modes, required=True)
    return parser


class Log:
    def __init__(self, folder: str, split: str) -> None:
        with np.load(f"{folder}/{split}.npz") as arrays:
            self.ids, self.counts, self.labels = arrays["ids"], arrays["counts"], arrays["labels"]
            self.bounds: list[int] = arrays["bounds"].tolist()

    def batches(self, arguments: argparse.Namespace) -> Iterator[tuple[slice, slice]]:
        """Yields each step's rows and this rank's share, in the file's order, for ever."""
        share = arguments.batch // arguments.workers
        while True:
            for start in range(0, len(self.labels) - arguments.batch + 1, arguments.batch):
                own = start + arguments.rank * share
                yield slice(start, start + arguments.batch), slice(own, own + share)


def first_weights(layers: list[int]) -> list[Array]:
    """A matrix of [inputs, units] for each layer, from Glorot's uniform distribution."""
    generator = np.random.default_rng(1)
    return [generator.uniform(-(limit := (6 / (inputs + units)) ** 0.5), limit, (inputs, units))
            .astype(np.float32) for inputs, units in zip(layers, layers[1:])]


def test_auc(folder: str, predict: Callable[[Array, Array], Array]) -> float:
    """`predict` takes ids and counts. Ties are too rare to need their mean rank."""
    test = Log(folder, "test")
    clicked = test.labels[np.argsort(predict(test.ids, test.counts))] > 0
    return float(np.cumsum(~clicked)[clicked].mean() / (~clicked).sum())
