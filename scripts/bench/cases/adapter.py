"""A small adapter on a large frozen model should cost the network only the adapter."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.case import MIB, Bench, Case, Row, Sample, Trials, figure, ratio
from bench.cluster import Cluster
from bench.frameworks import TUNING, import_variables


def loopback_bytes() -> int:
    """A run with PyTorch has a network to itself, so all of these are the job's."""
    match = re.search(r"^ *lo: *(\d+)", Path("/proc/self/net/dev").read_text(), re.MULTILINE)
    assert match
    return int(match[1])


def job_bytes(bench: Bench, steps: int, frozen_layers: int) -> int:
    command = [bench.python("torch"), "-m", "bench.workers.adapter", str(frozen_layers)]
    job = {"cluster": {"ps": ["localhost:0"], "worker": 2, "transport": "tcp"},
           "optimizer": {"name": "adamw"},
           "train": {"steps": steps, "batch_size": 16, "output": "model.safetensors"}}
    before = loopback_bytes()
    with Cluster(bench, job) as cluster:
        cluster.launch(command, TUNING | import_variables(bench)).result()
    return loopback_bytes() - before


def traffic(bench: Bench, frozen_layers: int) -> Sample:
    """Two jobs of different lengths tell what travels once from what travels in each step."""
    few, many = 10, bench.size(310, 20)
    short, long = (job_bytes(bench, steps, frozen_layers) for steps in (few, many))
    step_bytes = (long - short) / (many - few)
    return Sample({"step_bytes": step_bytes, "once_bytes": short - few * step_bytes})


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    yield {"frozen": lambda: traffic(bench, 10), "alone": lambda: traffic(bench, 0)}


CASE = Case("adapter", "100,000 trained and 10 million frozen parameters, 2 workers, TCP", trials, [
    Row("a step", "MiB", figure("frozen", "step_bytes", 1 / MIB)),
    Row("a step, the trained alone", "MiB", figure("alone", "step_bytes", 1 / MIB)),
    Row("once a job", "MiB", figure("frozen", "once_bytes", 1 / MIB)),
    Row("a step / the trained alone", "x", ratio("frozen", "alone", "step_bytes"), must=1.1,
        at_most=True),
], frameworks=("torch",), repeats=3)
