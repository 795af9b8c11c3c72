"""psd's own cost, under workers that compute nothing."""

import time
from dataclasses import dataclass

from bench import procfs
from bench.case import Bench, Failed, Sample
from bench.cluster import FIRST_STEP, Cluster
from bench.process import Process

ENDLESS_STEPS = 1 << 30
WARMUP_STEPS = 2  # The first steps fault the buffers in.
LEAST_STEPS = 3
BEGINNING = r": beginning step (\d+)$"


@dataclass(frozen=True)
class Mark:
    at: float
    step: int
    cpu_seconds: list[float]  # By shard.


def find_shards(launcher: Process, bench: Bench) -> list[int]:
    shards = {}
    for pid in procfs.session_members(launcher.pid):
        words = procfs.arguments(pid)
        if words[0] == str(bench.build / "psd"):
            shards[int(words[words.index("--task") + 1])] = pid
    return [shards[task] for task in sorted(shards)]


def next_mark(launcher: Process, shards: list[int], since: float, least_step: int) -> Mark:
    """Reads the shards' clocks as a step begins, so that a window holds whole steps."""
    while True:
        at, match = launcher.expect(BEGINNING, max(since, time.monotonic()))
        if int(match[1]) >= least_step:
            return Mark(at, int(match[1]), [procfs.cpu_seconds(pid) for pid in shards])


def serve_light_workers(bench: Bench, parameters: int, workers: int, shards: int = 1,
                        transport: str = "auto") -> Sample:
    job = {"cluster": {"ps": ["localhost:0"] * shards, "worker": workers, "transport": transport},
           "optimizer": {"name": "adam"}, "train": {"steps": ENDLESS_STEPS, "batch_size": workers}}
    with Cluster(bench, job) as cluster:
        bound = cluster.check()["memory"]
        launcher = cluster.launch([bench.build / "bench" / "light-worker", parameters])
        launcher.expect(FIRST_STEP)
        pids = find_shards(launcher, bench)
        if len(pids) != shards:
            raise Failed(f"found {len(pids)} of {shards} shards")
        first = next_mark(launcher, pids, 0, WARMUP_STEPS)
        last = next_mark(launcher, pids, first.at + bench.size(1000, 100) / 1000,
                         first.step + LEAST_STEPS)
        peak_bytes = procfs.peak_bytes(pids[0])
    steps = last.step - first.step
    costs = [(end - start) / steps for start, end in zip(first.cpu_seconds, last.cpu_seconds)]
    return Sample({
        "rate": steps / (last.at - first.at),
        "cpu_seconds": costs[0],
        "last_shard_cpu_seconds": costs[-1],
        "element_seconds": costs[0] / (workers * parameters / shards),
        "workers": workers,
        "shards": shards,
        "peak_bytes": peak_bytes,
        # No model is written, so the lead's allowance for that is left out.
        "bound_bytes": (bound["fixed_bytes"]
                        + bound["bytes_per_shard_parameter"] * parameters / shards),
    })
