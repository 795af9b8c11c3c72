"""How psd's CPU time and memory grow with workers, parameters and shards."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from bench import procfs
from bench.case import (MIB, Bench, Case, Formula, Round, Row, Sample, Trials, figure, rate_row,
                        ratio)
from bench.cluster import Cluster, train
from bench.light import serve_light_workers
from bench.stall import checkpoint_stall
from bench.workload import EPOCH_STEPS, Workload

WORKER_COUNTS = (16, 64, 256)
MILLIONS = (1, 10, 100)
MODEL_PARAMETERS = 1_000_000  # While the workers vary; so many that no trial fits in a cache.
TOKEN_PARAMETERS = 1024  # So few that only the messages cost anything.
IDLE_SECONDS = 1
LINEAR_WITHIN_NOISE = 1.1


def idle(bench: Bench) -> Sample:
    """A lead with one worker connected, waiting for the other."""
    with Cluster(bench, Workload(1).job()) as cluster:
        lead = cluster.start_shard(0)
        cluster.start_worker(0).expect(" for training")
        time.sleep(IDLE_SECONDS / 2)
        before = procfs.cpu_seconds(lead.pid)
        time.sleep(IDLE_SECONDS)
        return Sample({"cpu_share": (procfs.cpu_seconds(lead.pid) - before) / IDLE_SECONDS})


def eight_slots(bench: Bench, workers: int) -> Sample:
    work = Workload(bench.size(2 * EPOCH_STEPS, 20), workers=workers)
    return train(bench, work.job(sync={"slots": 8}))


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    light = partial(serve_light_workers, bench)
    messages = partial(light, TOKEN_PARAMETERS, transport="tcp")
    yield {
        **{f"{count}-workers": partial(light, MODEL_PARAMETERS, bench.size(count, count // 16))
           for count in WORKER_COUNTS},
        **{f"{count}-million": partial(light, count * bench.size(1_000_000, 10_000), 2)
           for count in MILLIONS},
        "checkpoint": lambda: checkpoint_stall(bench, MILLIONS[-1] * bench.size(1_000_000, 10_000)),
        "idle": lambda: idle(bench),
        "crowded": lambda: eight_slots(bench, 8),
        "uncrowded": lambda: eight_slots(bench, 2),
        "lead-workers": lambda: messages(workers=bench.size(128, 8), shards=2),
        "lead": lambda: messages(workers=bench.size(16, 2), shards=2),
        "lead-shards": lambda: messages(workers=bench.size(16, 2), shards=bench.size(16, 4)),
    }


def cost_rows(label: str, trial: str) -> list[Row]:
    def of_bound(samples: Round) -> float:
        return 100 * samples[trial].figures["peak_bytes"] / samples[trial].figures["bound_bytes"]

    return [Row(f"{label}: CPU a step", "ms", figure(trial, "cpu_seconds", 1000)),
            Row("  a slot and parameter", "ns", figure(trial, "element_seconds", 1e9)),
            Row("  memory", "MiB", figure(trial, "peak_bytes", 1 / MIB)),
            Row("  memory / formula", "%", of_bound, must=100, at_most=True)]


def in_usual_steps(name: str) -> Formula:
    return lambda samples: (samples["checkpoint"].figures[name]
                            / samples["checkpoint"].figures["usual_seconds"])


def slope_us(trial: str, varied: str, cost: str = "cpu_seconds") -> Formula:
    def formula(samples: Round) -> float:
        more, base = samples[trial].figures, samples["lead"].figures
        return 1e6 * (more[cost] - base[cost]) / (more[varied] - base[varied])

    return formula


CASE = Case("scale", "psd's own cost", trials, [
    *(row for count in WORKER_COUNTS for row in cost_rows(f"{count} workers", f"{count}-workers")),
    Row("unit cost, 256 / 16", "x", ratio("256-workers", "16-workers", "element_seconds"),
        must=LINEAR_WITHIN_NOISE, at_most=True),
    *(row for count in MILLIONS for row in cost_rows(f"{count} million", f"{count}-million")),
    Row("unit cost, 100 / 10 million", "x", ratio("100-million", "10-million", "element_seconds"),
        must=LINEAR_WITHIN_NOISE, at_most=True),
    Row("100 million: a usual step", "ms", figure("checkpoint", "usual_seconds", 1000)),
    Row("  a checkpoint step / that", "x", in_usual_steps("checkpoint_seconds"), must=1.5, aim=1.1,
        at_most=True),
    Row("  until it is stored / that", "x", in_usual_steps("writing_seconds")),
    Row("  slowest psctl status", "ms", figure("checkpoint", "status_seconds", 1000), must=100,
        at_most=True),
    Row("idle psd, of one core", "%", figure("idle", "cpu_share", 100), must=0.1, at_most=True),
    rate_row("8 slots, 8 workers", "crowded"),
    rate_row("8 slots, 2 workers", "uncrowded"),
    Row("8 workers / 2", "x", ratio("crowded", "uncrowded")),
    Row("lead: a step and worker", "us", slope_us("lead-workers", "workers")),
    Row("other shard: the same", "us",
        slope_us("lead-workers", "workers", "last_shard_cpu_seconds")),
    Row("lead: a step and shard", "us", slope_us("lead-shards", "shards")),
])
