"""A dataset so slow that only loading ahead, in several processes, sets the rate."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench.case import Bench, Case, Row, Sample, Trials, rate_row, ratio
from bench.cluster import Cluster, time_launch
from bench.frameworks import TUNING, import_variables, run_ranks
from bench.network import LOOPBACK
from bench.workload import Workload


def through_psd(bench: Bench, work: Workload, processes: int) -> Sample:
    command = [bench.python("torch"), "-m", "bench.workers.sleepy", str(processes)]
    job = {"cluster": {"ps": ["localhost:0"], "worker": work.workers},
           "optimizer": {"name": "adam"}, "train": {"steps": work.steps, "batch_size": work.batch}}
    with Cluster(bench, job) as cluster:
        return time_launch(cluster.launch(command, TUNING | import_variables(bench)))


def through_ddp(bench: Bench, work: Workload, processes: int) -> Sample:
    command = [bench.python("torch"), "-m", "bench.peers.sleepy_ddp", *work.peer_arguments(),
               f"--processes={processes}"]
    return run_ranks(bench, command, work.workers, [LOOPBACK] * work.workers)


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    work = Workload(bench.size(300, 10), batch=32)
    yield {"psd-2": lambda: through_psd(bench, work, 2),
           "ddp-2": lambda: through_ddp(bench, work, 2),
           "psd-4": lambda: through_psd(bench, work, 4),
           "ddp-4": lambda: through_ddp(bench, work, 4)}


CASE = Case("loader", "a dataset that sleeps 4 ms a row, batch 32, 2 workers", trials, [
    rate_row("psd, 2 processes each", "psd-2"),
    rate_row("DDP, 2 processes each", "ddp-2"),
    rate_row("psd, 4 processes each", "psd-4"),
    rate_row("DDP, 4 processes each", "ddp-4"),
    Row("psd / DDP, 2 processes", "x", ratio("psd-2", "ddp-2"), must=0.9),
    Row("psd / DDP, 4 processes", "x", ratio("psd-4", "ddp-4"), must=0.9),
], frameworks=("torch",), repeats=3)
