"""The convolutional example through psd_client, beside the same net under DDP."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench.case import Bench, Case, Row, Sample, Trials, rate_row, ratio
from bench.cluster import Cluster, time_launch
from bench.frameworks import EXAMPLES, MALLOC_TUNING, import_variables, run_ranks
from bench.network import LOOPBACK
from bench.workload import Workload


def through_psd(bench: Bench, work: Workload, variables: dict[str, str]) -> Sample:
    command = [bench.python("torch"), str(EXAMPLES / "convnet.py")]
    overrides = [f"train.steps={work.steps}", f"train.batch_size={work.batch}",
                 f"cluster.worker={work.workers}"]
    with Cluster(bench, EXAMPLES / "convnet.yaml", overrides) as cluster:
        return time_launch(cluster.launch(command, import_variables(bench) | variables))


def through_ddp(bench: Bench, work: Workload) -> Sample:
    command = [bench.python("torch"), "-m", "bench.peers.convnet_ddp", *work.peer_arguments()]
    return run_ranks(bench, command, work.workers, [LOOPBACK] * work.workers)


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    work = Workload(bench.size(250, 10), batch=128)
    yield {"psd": lambda: through_psd(bench, work, {}),
           "ddp": lambda: through_ddp(bench, work),
           "psd-malloc": lambda: through_psd(bench, work, MALLOC_TUNING)}


CASE = Case("torch", "config/examples/convnet.py, batch 128, 2 workers", trials, [
    rate_row("psd", "psd"),
    rate_row("psd, DDP's malloc", "psd-malloc"),
    rate_row("DDP", "ddp"),
    Row("psd / DDP", "x", ratio("psd", "ddp")),
    Row("psd, DDP's malloc / DDP", "x", ratio("psd-malloc", "ddp")),
], frameworks=("torch",))
