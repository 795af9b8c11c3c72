"""The Fashion-MNIST job from launch to exit, beside both peers."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench import frameworks
from bench.case import MIB, Bench, Case, Round, Row, Trials, figure, rate_row, ratio
from bench.ceiling import gemm_ceiling
from bench.cluster import measure_memory, train
from bench.workload import EPOCH_STEPS, Workload

NAMES = {"shm": "psd", "ddp": "DDP", "tf": "TensorFlow"}


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    work = Workload(bench.size(5 * EPOCH_STEPS, 40), evaluate=True)
    yield {
        "gemm": lambda: gemm_ceiling(bench, work),
        "shm": lambda: train(bench, work.job()),
        "clip": lambda: train(bench, work.job(optimizer={"clip_norm": 1.0})),
        "ddp": lambda: frameworks.ddp(bench, work),
        "tcp": lambda: train(bench, work.job(cluster={"transport": "tcp"})),
        "bf16": lambda: train(bench, work.job(cluster={"compression": "bf16"})),
        "tf": lambda: frameworks.tensorflow(bench, work),
        "memory": lambda: measure_memory(bench, work.job()),
    }


def accuracy_lost(samples: Round) -> float:
    return 100 * (samples["shm"].figures["accuracy"] - samples["bf16"].figures["accuracy"])


CASE = Case("main", "784-256-128-10, batch 256, 2 workers, 5 epochs", trials, [
    rate_row("psd", "shm"),
    rate_row("psd, TCP", "tcp"),
    rate_row("psd, bf16", "bf16"),
    rate_row("psd, clipping", "clip"),
    rate_row("DDP", "ddp"),
    rate_row("TensorFlow", "tf"),
    rate_row("GEMMs alone", "gemm"),
    Row("psd / DDP", "x", ratio("shm", "ddp"), must=1.8, aim=2.2),
    Row("psd / TensorFlow", "x", ratio("shm", "tf"), must=4),
    Row("psd / GEMMs alone", "x", ratio("shm", "gemm"), must=0.9, aim=0.95),
    Row("psd, clipping / psd", "x", ratio("clip", "shm"), must=0.9),
    Row("psd, TCP / DDP", "x", ratio("tcp", "ddp"), must=1.3, aim=1.6),
    *(Row(f"to exit: {name}", "s", figure(trial, "seconds")) for trial, name in NAMES.items()),
    Row("to exit: DDP / psd", "x", ratio("ddp", "shm", "seconds"), must=3, aim=4),
    *(Row(f"to step 1: {name}", "s", figure(trial, "first_step_seconds"))
      for trial, name in NAMES.items()),
    Row("to step 1: DDP / psd", "x", ratio("ddp", "shm", "first_step_seconds"), must=6, aim=15),
    Row("memory: psd", "MiB", figure("memory", "peak_bytes", 1 / MIB), must=150, at_most=True),
    Row("memory: DDP", "MiB", figure("ddp", "peak_bytes", 1 / MIB)),
    Row("memory: TensorFlow", "MiB", figure("tf", "peak_bytes", 1 / MIB)),
    Row("memory: DDP / psd", "x", ratio("ddp", "memory", "peak_bytes"), must=6, aim=10),
    *(Row(f"accuracy: {name}", "%", figure(trial, "accuracy", 100),
          must=86 if trial == "shm" else None) for trial, name in NAMES.items()),
    Row("accuracy lost to bf16", "points", accuracy_lost, must=0.5, at_most=True),
], frameworks=("torch", "tensorflow"), repeats=11)
