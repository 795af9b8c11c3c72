"""Loading large tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.case import MIB, Bench, Case, Row, Sample, Trials, figure, ratio
from bench.cluster import FIRST_STEP, Cluster
from bench.tables import write_mixed_table, write_table
from bench.workload import Workload

COLUMNS = 50
ROWS_IN_100_MB = 235_300
FLOAT_BYTES = 4


def load(bench: Bench, table: Path, rows: int) -> Sample:
    """From the worker's start to the first step, so statistics and hashing count too."""
    job = Workload(1, layers=(COLUMNS - 1, 1), workers=1, table=table).job()
    with Cluster(bench, job) as cluster:
        lead = cluster.start_shard(0)
        worker = cluster.start_worker(0)
        worker.wait()
        seconds = lead.expect(FIRST_STEP)[0] - worker.started_at
    return Sample({"seconds": seconds, "mb_per_second": table.stat().st_size / 1e6 / seconds,
                   "peak_bytes": worker.peak_bytes,
                   "of_matrix": worker.peak_bytes / (rows * COLUMNS * FLOAT_BYTES)})


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    rows = bench.size(ROWS_IN_100_MB, 2000)
    small = write_table(bench.scratch / "small.csv", COLUMNS, rows)
    large = write_table(bench.scratch / "large.csv", COLUMNS, 10 * rows)
    mixed = write_mixed_table(bench.scratch / "mixed.csv", COLUMNS, rows)
    yield {"100-mb": lambda: load(bench, small, rows),
           "1-gb": lambda: load(bench, large, 10 * rows),
           "mixed": lambda: load(bench, mixed, rows)}


CASE = Case("csv", f"tables of {COLUMNS} columns, in the page cache", trials, [
    Row("100 MB", "MB/s", figure("100-mb", "mb_per_second")),
    Row("1 GB", "MB/s", figure("1-gb", "mb_per_second"), must=150),
    Row("time, 1 GB / 100 MB", "x", ratio("1-gb", "100-mb", "seconds"), must=11, at_most=True),
    Row("100 MB: memory / matrix", "x", figure("100-mb", "of_matrix")),
    Row("1 GB: memory", "MiB", figure("1-gb", "peak_bytes", 1 / MIB)),
    Row("1 GB: memory / matrix", "x", figure("1-gb", "of_matrix"), must=1.25, at_most=True),
    Row("100 MB with text and dates", "MB/s", figure("mixed", "mb_per_second")),
    Row("text: time / numeric", "x", ratio("mixed", "100-mb", "seconds"), must=3, at_most=True),
    Row("text: memory / matrix", "x", figure("mixed", "of_matrix")),
])
