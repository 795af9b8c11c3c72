"""A net so small that a step is nothing but the cost of coordination."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from bench import frameworks
from bench.case import Bench, Case, Round, Row, Trials, rate_row, ratio
from bench.cluster import train
from bench.tables import write_table
from bench.workload import Workload


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    table = write_table(bench.scratch / "tiny.csv", columns=6, rows=20000)
    work = Workload(bench.size(10000, 200), layers=(5, 10, 1), batch=200, workers=4, table=table)
    yield {
        "shm": lambda: train(bench, work.job()),
        "ddp": lambda: frameworks.ddp(bench, replace(work, steps=bench.size(500, 10))),
        "tcp": lambda: train(bench, work.job(cluster={"transport": "tcp"})),
    }


def least_share(samples: Round) -> float:
    """100 if every worker did its own slot; one worker doing them all would be quicker."""
    slots = samples["shm"].slots
    return 100 * min(slots) * len(slots) / sum(slots)


CASE = Case("tiny", "5-10-1, batch 200, 4 workers", trials, [
    rate_row("psd", "shm"),
    rate_row("psd, TCP", "tcp"),
    rate_row("DDP", "ddp"),
    Row("psd / DDP", "x", ratio("shm", "ddp"), must=10, aim=40),
    Row("psd, TCP / DDP", "x", ratio("tcp", "ddp")),
    Row("idlest worker / even share", "%", least_share, must=95),
], frameworks=("torch",))
