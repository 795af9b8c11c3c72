"""A click model with an embedding table, beside the ways in which the peers can train it."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.case import ROOT, Bench, Case, Formula, Row, Sample, Trials, figure, ratio
from bench.ceiling import gemm_ceiling
from bench.cluster import Cluster, time_launch, train
from bench.frameworks import TUNING, import_variables, run_ranks
from bench.network import LOOPBACK
from bench.process import Process
from bench.workload import CLICK_IDS, ROW_WIDTH, ClickWorkload

NARROW_STEPS = 2.5  # Times those of the wide net, or psd's trial would be over too soon to time.
WIDE = {"psd": "psd", "client": "psd_client", "stock": "DDP, stock Adagrad", "tuned": "DDP, tuned",
        "split": "PyTorch, split", "tf-sync": "TensorFlow, sync", "tf-async": "TensorFlow, async"}
NARROW = {f"narrow-{trial}": f"narrow: {WIDE[trial]}" for trial in ("psd", "tuned", "split")}


def click_log(bench: Bench) -> Path:
    """Keeps the log until its generator changes. That runs apart, to keep the driver small."""
    rows = bench.size(2_000_000, 8192)
    folder = bench.build / "bench" / f"clicks-{rows}"
    generator, stamp = ROOT / "scripts" / "bench" / "clicks.py", folder / "written-by"
    if not stamp.exists() or stamp.read_bytes() != generator.read_bytes():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with Process("clicks.py", [sys.executable, "-m", "bench.clicks", folder, rows,
                                   bench.size(50_000, 2000)], import_variables(bench)) as process:
            process.wait()
        os.sync()  # Or the write-back would run beside a trial.
        shutil.copy(generator, stamp)
    return folder


def through_client(bench: Bench, work: ClickWorkload) -> Sample:
    command = [bench.python("torch"), "-m", "bench.workers.clicks", str(work.log),
               *map(str, work.net().layers)]
    with Cluster(bench, work.script_job()) as cluster:
        return time_launch(cluster.launch(command, TUNING | import_variables(bench)))


def torch(bench: Bench, work: ClickWorkload, mode: str) -> Sample:
    command = [bench.python("torch"), "-m", "bench.peers.clicks_torch", f"--mode={mode}"]
    return run_ranks(bench, command + work.peer_arguments(), work.workers,
                     [LOOPBACK] * work.workers)


def tensorflow(bench: Bench, work: ClickWorkload, mode: str) -> Sample:
    command = [bench.python("tensorflow"), "-m", "bench.peers.clicks_tf", f"--mode={mode}"]
    return run_ranks(bench, command + work.peer_arguments(), work.workers,
                     [LOOPBACK] * (work.workers + 1))


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    log, steps = click_log(bench), bench.size(bench.click_steps, 8)
    wide = ClickWorkload(log, steps, (256, 128))
    narrow = ClickWorkload(log, int(NARROW_STEPS * steps), (8,))
    # Each of psd's trials runs close to those that it is compared with.
    yield {
        "tf-sync": lambda: tensorflow(bench, wide, "sync"),
        "tf-async": lambda: tensorflow(bench, wide, "async"),
        "gemm": lambda: gemm_ceiling(bench, wide.net(), CLICK_IDS * ROW_WIDTH),
        "psd": lambda: train(bench, wide.job()),
        "split": lambda: torch(bench, wide, "split"),
        "tuned": lambda: torch(bench, wide, "tuned"),
        "stock": lambda: torch(bench, wide, "stock"),
        "client": lambda: through_client(bench, wide),
        "narrow-split": lambda: torch(bench, narrow, "split"),
        "narrow-psd": lambda: train(bench, narrow.job()),
        "narrow-tuned": lambda: torch(bench, narrow, "tuned"),
    }


def over_faster(trial: str, *rivals: str) -> Formula:
    return lambda samples: min(ratio(trial, rival)(samples) for rival in rivals)


CASE = Case("sparse", "rows of 16 into 429-256-128-1, batch 1,024, 2 workers", trials, [
    *(Row(name, "rows/s", figure(trial, "rate", ClickWorkload.batch), shares_of=trial)
      for trial, name in (WIDE | {"gemm": "GEMMs alone"} | NARROW).items()),
    Row("psd / PyTorch", "x", over_faster("psd", "tuned", "split"), must=1.4, aim=1.7),
    Row("psd / TensorFlow", "x", over_faster("psd", "tf-sync", "tf-async"), must=1.8, aim=2.3),
    Row("psd / GEMMs alone", "x", ratio("psd", "gemm"), must=0.8, aim=0.92),
    Row("narrow: psd / PyTorch", "x", over_faster("narrow-psd", "narrow-tuned", "narrow-split"),
        must=3, aim=5),
    Row("psd_client / stock DDP", "x", ratio("client", "stock"), must=1.1, aim=1.4),
    *(Row(f"AUC: {name}", "%", figure(trial, "auc", 100))
      for trial, name in (WIDE | NARROW).items()),
], frameworks=("torch", "tensorflow"), repeats=3)
