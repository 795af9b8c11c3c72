"""Synthetic numeric CSV files."""

import os
import random
from pathlib import Path

DISTINCT_ROWS = 5000


def write_table(path: Path, columns: int, rows: int) -> Path:
    """Normally distributed numbers with five decimals, 8.5 bytes a cell, under a header."""
    generator = random.Random(1)
    lines = [",".join(f"{generator.gauss(0, 1):.5f}" for _ in range(columns)) + "\n"
             for _ in range(min(rows, DISTINCT_ROWS))]
    with path.open("w") as file:
        file.write(",".join(f"x{column}" for column in range(columns)) + "\n")
        for start in range(0, rows, len(lines)):
            file.write("".join(lines[:rows - start]))
        file.flush()
        os.fsync(file.fileno())  # Or the write-back would run beside a trial.
    return path
