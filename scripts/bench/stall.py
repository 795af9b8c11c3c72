"""What one checkpoint of a large model does to the steps round it, and to psd's answers."""

import re
import statistics
import time

from bench.case import Bench, Sample
from bench.cluster import Cluster, polling
from bench.light import BEGINNING, ENDLESS_STEPS, WARMUP_STEPS, next_mark
from bench.process import Process

USUAL_STEPS = 10
STATUS_INTERVAL_SECONDS = 0.05


def step_seconds(launcher: Process) -> dict[int, float]:
    """From each step's beginning to the next. Steps that began unannounced share their time."""
    marks = [(int(match[1]), at) for at, line in launcher.lines
             if (match := re.search(BEGINNING, line))]
    return {step: (end - start) / (last - first)
            for (first, start), (last, end) in zip(marks, marks[1:]) for step in range(first, last)}


def status_seconds(cluster: Cluster) -> float:
    start = time.monotonic()
    cluster.status()
    return time.monotonic() - start


def checkpoint_stall(bench: Bench, parameters: int) -> Sample:
    job = {"cluster": {"ps": ["localhost:0"], "worker": 2}, "optimizer": {"name": "adam"},
           "state": {"dir": "state"}, "train": {"steps": ENDLESS_STEPS, "batch_size": 2}}
    with Cluster(bench, job) as cluster:
        launcher = cluster.launch([bench.build / "bench" / "light-worker", parameters])
        first = next_mark(launcher, [], 0, WARMUP_STEPS).step
        last = next_mark(launcher, [], 0, first + USUAL_STEPS).step
        save = cluster.start_psctl("save")
        waits = [status_seconds(cluster) for _ in polling(save, STATUS_INTERVAL_SECONDS)]
        save.wait()
        status = cluster.status()
        saved, committed = status["checkpoint"]["step"], status["step"]
        next_mark(launcher, [], 0, max(committed, saved + 1) + 1)
        seconds = step_seconds(launcher)
    return Sample({
        "usual_seconds": statistics.median(seconds[step] for step in range(first, last)),
        # Holding the job back lengthens the step before, and copying the two after.
        "checkpoint_seconds": max(seconds[step] for step in range(saved - 1, saved + 2)),
        "writing_seconds": statistics.mean(seconds[step] for step in range(saved, committed + 1)),
        "status_seconds": max(waits),
    })
