"""What somebody who follows a job sees: its history, its log and psctl's status."""

import csv
import json
import os
import re
import signal
import subprocess
from xml.etree import ElementTree

import pytest

from harness import BUILD, ENDLESS, serving, synthetic_rows, training, write_table

FOLLOWED = {**ENDLESS, "train.history": "history.csv", "data.validation": "data.csv"}
PAUSES = {"sync.on_worker_loss": "wait"}


def history(job):
    """Its rows, if it exists; the chart must then be whole."""
    if not (job.folder / "history.svg").exists():
        return []
    ElementTree.parse(job.folder / "history.svg")
    with (job.folder / "history.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def last_epoch(job):
    return max((int(row["epoch"]) for row in history(job)), default=0)


def test_the_history_and_the_status_catch_up_with_a_job_that_pauses(make_job):
    job = make_job(training({**FOLLOWED, **PAUSES}))
    _, workers = job.start()
    job.wait_until(lambda: history(job), "a history")
    first = last_epoch(job)
    job.wait_status(lambda status: status["validation_epoch"] > first)
    workers[1].kill()
    job.wait_worker(1, "lost")
    job.wait_until(lambda: last_epoch(job) == job.status()["validation_epoch"], "the last epoch")

    status, rows = job.status(), history(job)
    assert all(row["validation_rmse"] for row in rows)
    assert status["validation_rmse"] == pytest.approx(float(rows[-1]["validation_rmse"]))
    assert re.search(rf"^validation +epoch {rows[-1]['epoch']}: loss \S+, rmse ",
                     job.psctl("status").wait().out, re.MULTILINE)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_the_history_is_complete_after_a_signal(make_job, number):
    job = make_job(training({**FOLLOWED, "state.dir": "state"}))
    shards, _ = job.start()
    job.wait_step(50)
    shards[0].signal(number)
    step = shards[0].wait(None).wait_log(r"terminated at step (\d+)")[1]
    assert history(job)[-1]["step"] == step


@pytest.mark.parametrize("victim", ["worker", "shard"])
def test_the_history_is_complete_after_a_failure(make_job, victim):
    job = make_job(training({**FOLLOWED, "sync.on_worker_loss": "abort", "timeouts.worker": 2},
                            shards=2))
    shards, workers = job.start()
    step = job.wait_step(50)["step"]
    (workers if victim == "worker" else shards)[1].kill()
    workers[0].wait(None)
    assert shards[0].wait(None).status != 0
    assert int(history(job)[-1]["step"]) >= step


def test_a_job_that_never_trains_leaves_an_earlier_history_alone(make_job):
    job = make_job(training({**FOLLOWED, "timeouts.connect": 0.2, "timeouts.worker": 0.2}))
    (job.folder / "history.csv").write_text("earlier")
    job.psd().wait(3)
    assert (job.folder / "history.csv").read_text() == "earlier"


def test_large_figures_are_written_out_within_80_columns(make_job):
    job = make_job(training({**FOLLOWED, "train.epochs": 12}))
    write_table(job.folder / "data.csv", [[*row[:-1], row[-1] * 1e7] for row in synthetic_rows()])
    shards, workers = job.start()
    rmse = f"{job.finish(shards, workers)['validation_rmse']:,.0f}"
    scored = job.spawn("eval", [BUILD / "psd-worker", "eval", "model.safetensors", "data.csv"])
    for text in (shards[0].log, workers[0].log, scored.wait().out,
                 (job.folder / "history.svg").read_text()):
        assert rmse[:-2] in text and not re.search(r"\de\+\d", text)
    lines = re.findall(r"^.*epoch \d+ of.*$", shards[0].log, re.MULTILINE)
    assert len(lines) == 12 and all("rmse" in line and len(line) <= 80 for line in lines)


def test_watching_ends_with_the_job_and_shows_its_last_status(make_job):
    job = make_job(training(FOLLOWED))
    job.start_shards()
    watcher = job.psctl("status", "--watch", "--json")
    watcher.wait_log('"waiting"')
    workers = job.start_workers()
    watcher.wait_log(r'"validation_loss": \d')
    job.ask("stop")
    last = json.loads(watcher.wait().out.splitlines()[-1])
    assert (last["state"], last["step"]) == ("stopped", workers[0].result()["steps"])


def test_watching_redraws_a_terminal_until_psd_exits(make_job):
    job = make_job(serving(workers=1))
    job.start_shards()
    screen, terminal = os.openpty()
    command = [BUILD / "psctl", "-c", job.file, "status", "--watch"]
    with open(screen, "rb", buffering=0) as output, open(terminal, "wb") as device:
        watcher = subprocess.Popen(command, stdout=device, env={"TERM": "xterm"})
        try:
            drawn = output.read(4096)
            job.psctl("done", "--task", 0).wait()
            job.wait_until(lambda: watcher.poll() is not None, "psctl to exit")
        finally:
            watcher.kill()
        while b"1 of 1 workers" not in drawn:
            drawn += output.read(4096)
    assert watcher.wait() == 0 and drawn.count(b"\033[H") >= 2


@pytest.mark.parametrize("name, key", [
    ("optimizer.learning_rate", "optimizer.learning_rate"), ("epochs", "train.epochs"),
    ("early_stopping.patience", "train.early_stopping.patience"),
    ("rate", None), ("my.epochs", None), ("momentum", None)])
def test_set_warns_of_a_name_that_is_a_key_unless_the_file_declares_it(make_job, name, key):
    job = make_job(serving({"variables": {"momentum": 0}}))
    job.start_shards()
    psctl = job.psctl("set", name, 3).wait()
    assert psctl.out == "3\n"
    assert ("does not change the job" in psctl.log and key in psctl.log) if key else not psctl.log
