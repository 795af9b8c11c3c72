"""A net whose time goes into its products and its 5.8 million updates."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench import frameworks
from bench.case import Bench, Case, Row, Trials, rate_row, ratio
from bench.ceiling import gemm_ceiling
from bench.cluster import train
from bench.workload import Workload


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    work = Workload(bench.size(30, 3), layers=(784, 2048, 2048, 10), batch=512, warmup=5)
    yield {
        "gemm": lambda: gemm_ceiling(bench, work),
        "shm": lambda: train(bench, work.job()),
        "ddp": lambda: frameworks.ddp(bench, work),
        "tcp": lambda: train(bench, work.job(cluster={"transport": "tcp"})),
    }


CASE = Case("wide", "784-2048-2048-10, batch 512, 2 workers", trials, [
    rate_row("psd", "shm"),
    rate_row("psd, TCP", "tcp"),
    rate_row("DDP", "ddp"),
    rate_row("GEMMs alone", "gemm"),
    Row("psd / DDP", "x", ratio("shm", "ddp"), must=1.1, aim=1.35),
    Row("psd, TCP / DDP", "x", ratio("tcp", "ddp")),
    Row("psd / GEMMs alone", "x", ratio("shm", "gemm")),
], frameworks=("torch",))
