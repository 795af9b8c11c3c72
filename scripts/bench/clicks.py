"""Writes a seeded click log with the shape of Criteo's: clicks.py FOLDER TRAIN_ROWS TEST_ROWS.

SPLIT.tsv is for psd-worker: the label, the counts' logarithms, and ids of 8 hexadecimal digits.
SPLIT.npz holds the same rows for scripts. Its ids are numbered from 0, column after column, and
`bounds` has each column's first number and then the total.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.workload import CLICK_COUNTS, CLICK_IDS

# How many ids each column of Criteo's Kaggle log has, and for some the share of rows without one.
POPULATIONS = (1500, 580, 10_000_000, 2_200_000, 300, 24, 13_000, 630, 3, 93_000, 5700, 8_400_000,
               3200, 27, 15_000, 5_500_000, 10, 5700, 2200, 4, 7_000_000, 18, 15, 290_000, 100,
               140_000)
GAPS = {5: 0.12, 21: 0.76, **dict.fromkeys((2, 3, 11, 15, 20, 23), 0.03),
        **dict.fromkeys((18, 19, 24, 25), 0.44)}
ZIPF_EXPONENT = 1.1  # Leaves about 7,900 distinct ids in 1,024 rows, as in the real log.
CLICK_RATE = 0.25
BLOCK_ROWS = 50_000
DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)

Array = NDArray[Any]


def draw_column(generator: np.random.Generator, column: int, rows: int) -> tuple[Array, Array]:
    """Each row's id, or 0 for a gap, and its place among the column's distinct ids."""
    power = 1 - ZIPF_EXPONENT
    ranks = generator.uniform((POPULATIONS[column] + 1) ** power, 1, rows) ** (1 / power)
    ranks[generator.random(rows) < GAPS.get(column, 0)] = 0
    ids = ranks.astype(np.uint32) * (generator.integers(1 << 32, dtype=np.uint32) | np.uint32(1))
    return ids, np.unique(ids, return_inverse=True)[1]


def as_lines(labels: Array, hundredths: Array, ids: Array) -> bytes:
    """Every cell is laid out at its full width, and the zero bytes of the gaps are then dropped."""
    numbers = DIGITS[hundredths[..., None] // np.array([1, 100, 1, 10, 1], np.uint16) % 10]
    numbers[..., 0], numbers[..., 2] = ord("\t"), ord(".")
    words = DIGITS[ids[..., None] >> np.array([0, *range(28, -1, -4)], np.uint32) & 15]
    words[ids == 0], words[..., 0] = 0, ord("\t")
    cells = [DIGITS[labels], numbers, words, np.full(len(labels), ord("\n"), np.uint8)]
    lines = np.hstack([cell.reshape(len(labels), -1) for cell in cells])
    return lines.tobytes().replace(b"\0", b"")


def main(folder: Path, train_rows: int, test_rows: int) -> None:
    generator, rows = np.random.default_rng(1), train_rows + test_rows
    ids = np.empty((rows, CLICK_IDS), np.uint32)
    numbered, bounds = np.empty_like(ids, np.int32), [0]
    hundredths = np.empty((rows, CLICK_COUNTS), np.uint16)
    appeal = generator.logistic(size=rows)  # The noise, to which each id and count adds its effect.
    for column in range(CLICK_IDS):
        ids[:, column], places = draw_column(generator, column, rows)
        numbered[:, column] = bounds[-1] + places
        bounds.append(bounds[-1] + places.max() + 1)
        appeal += generator.normal(0, 0.22, places.max() + 1)[places]
    for column in range(CLICK_COUNTS):
        logarithms = np.log1p(np.floor(generator.lognormal(column / 3, 1.3, rows)))
        hundredths[:, column] = np.minimum(100 * logarithms, 999)
        appeal += generator.normal(0, 0.12) * logarithms
    labels = (appeal > np.quantile(appeal, 1 - CLICK_RATE)).astype(np.uint8)

    header = ["label", *(f"I{column + 1}" for column in range(CLICK_COUNTS)),
              *(f"C{column + 1}" for column in range(CLICK_IDS))]
    for split, first, end in [("train", 0, train_rows), ("test", train_rows, rows)]:
        np.savez(folder / split, ids=numbered[first:end], bounds=bounds,
                 counts=hundredths[first:end] / np.float32(100),
                 labels=labels[first:end].astype(np.float32))
        with (folder / f"{split}.tsv").open("wb") as file:
            file.write("\t".join(header).encode() + b"\n")
            for start in range(first, end, BLOCK_ROWS):
                block = slice(start, min(start + BLOCK_ROWS, end))
                file.write(as_lines(labels[block], hundredths[block], ids[block]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
