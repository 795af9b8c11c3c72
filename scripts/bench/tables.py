"""Synthetic CSV files."""

import datetime
import os
import random
from pathlib import Path

DISTINCT_ROWS = 5000


def write_lines(path: Path, header: list[str], lines: list[str], rows: int) -> Path:
    with path.open("w") as file:
        file.write(",".join(header) + "\n")
        for start in range(0, rows, len(lines)):
            file.write("".join(lines[:rows - start]))
        file.flush()
        os.fsync(file.fileno())  # Or the write-back would run beside a trial.
    return path


def write_table(path: Path, columns: int, rows: int) -> Path:
    """Normally distributed numbers with five decimals, 8.5 bytes a cell, under a header."""
    generator = random.Random(1)
    lines = [",".join(f"{generator.gauss(0, 1):.5f}" for _ in range(columns)) + "\n"
             for _ in range(min(rows, DISTINCT_ROWS))]
    return write_lines(path, [f"x{column}" for column in range(columns)], lines, rows)


def write_mixed_table(path: Path, columns: int, rows: int) -> Path:
    """Two times, then categories of ten values in every third column, and numbers with gaps."""
    generator = random.Random(1)

    def cell(column: int) -> str:
        if column < 2:
            seconds = generator.randrange(10**8)
            return str(datetime.datetime(2020, 1, 1) + datetime.timedelta(seconds=seconds))
        if column % 3 == 0:
            return f"{generator.choice(['north', 'south'])}-{generator.choice('abcde')}"
        is_gap = column < columns - 1 and generator.random() < 0.02
        return "" if is_gap else f"{generator.gauss(0, 1):.5f}"

    lines = [",".join(map(cell, range(columns))) + "\n" for _ in range(min(rows, DISTINCT_ROWS))]
    return write_lines(path, [f"x{column}" for column in range(columns)], lines, rows)
