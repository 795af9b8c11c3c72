"""A job that cannot go on ends by a deadline, and tells everybody the true cause."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from faults import STORED, advance, endless, wait_ready
from harness import serving, training
from scripted_worker import ScriptedWorker, scripted

BRIEF = {"timeouts.connect": 2}


@pytest.fixture(scope="module")
def hanging(tmp_path_factory):
    """hanging(pattern) is the environment in which those files hang while `hang` exists."""
    shim = tmp_path_factory.mktemp("shim") / "hang_io.so"
    subprocess.run([*os.environ.get("CC", "cc").split(), "-D_GNU_SOURCE", "-shared", "-fPIC",
                    Path(__file__).with_name("hang_io.c"), "-o", shim], check=True)
    return lambda pattern: {"LD_PRELOAD": str(shim), "HANG_IO_WHILE": "hang", "HANG_IO_ON": pattern,
                            "ASAN_OPTIONS": "verify_asan_link_order=0"}


def start_briefly(job, *arguments, envs=(None, None)):
    """The lead, which keeps the brief deadline, starts when the others are waiting for it."""
    others = [job.psd(1, env=envs[1]), job.worker(0)]
    others[0].address()
    lead = job.psd(0, *arguments, env=envs[0], changes=BRIEF)
    return lead, *others


def test_with_its_whole_disk_hung_the_lead_still_exits(make_job, hanging):
    job = make_job(endless({**STORED, "state.every_steps": 100}, shards=2, workers=1))
    lead, follower, worker = start_briefly(job, "--result", "result.json",
                                           envs=(hanging("/"), None))
    job.wait_step(1)
    (job.folder / "hang").touch()
    for process in (worker, follower, lead):
        assert "waiting for the disk of psd 0 (state.dir)" in process.wait(1).log
    assert "a write to the disk unfinished" in lead.log


@pytest.mark.parametrize("task, pattern, disk", [
    (1, "/step-", "psd 1 (state.dir)"), (0, "/model.", "psd 0 (train.output or"),
    (0, "/result.", "psd 0 (--result)")], ids=["checkpoint", "output", "result"])
def test_the_disk_that_hangs_is_named(make_job, hanging, task, pattern, disk):
    job = make_job(endless({**STORED, "state.every_seconds": 0.05}, shards=2, workers=1))
    envs = [hanging(pattern) if task == it else None for it in range(2)]
    lead, follower, worker = start_briefly(job, "--result", "result.json", envs=envs)
    job.wait_step(1)
    (job.folder / "hang").touch()
    if task == 0:  # A checkpoint that hangs is found although the training goes on.
        job.psctl("stop")
    assert f"of waiting for the disk of {disk}" in worker.error(1)
    assert worker.result(1)["steps"] > 0
    (job.folder / "hang").unlink()
    for shard in (lead, follower):
        shard.wait(1)


def test_a_result_that_cannot_be_written_fails_the_job(make_job):
    job = make_job(endless(workers=1))
    lead, worker = job.psd(0, "--result", "result.json"), job.worker(0)
    job.wait_step(1)
    (job.folder / "result.json").mkdir()
    assert job.psctl("--json", "stop").result(None)["state"] == "failed"
    assert "result.json" in worker.error(1) and "result.json" in lead.wait(1).log


def test_recoveries_that_reach_no_new_step_end_by_the_deadline(make_job):
    job = make_job(scripted())
    lead, follower = job.start_shards()
    with ScriptedWorker([lead, follower]) as worker:
        worker.work_until("train", 2)
    lead.signal(signal.SIGTERM)
    lead.wait(0)
    lead = job.psd(0, "--result", "result.json", changes=BRIEF)

    def lose_the_follower():
        nonlocal follower
        follower.kill()
        follower = job.psd(1)
        job.wait_until(lambda: "joined the lead" in follower.log or not lead.running)
        return not lead.running
    job.wait_until(lose_the_follower, "the lead to give up")
    assert re.search(r"recoveries that never got past step \d.*psd 1 hung up", lead.wait(3).log)
    assert json.loads((job.folder / "result.json").read_text())["steps"] == 2


def test_a_job_that_fails_while_it_recovers_keeps_its_step_count(make_job):
    job = make_job(endless(STORED, shards=2, workers=1))
    lead, follower, worker = start_briefly(job)
    job.wait_step(1)
    saved = job.ask("save")["step"]
    follower.kill()
    result = worker.result(3)
    assert result["steps"] >= saved > 0 and "waiting for psd 1" in result["error"]
    lead.wait(3)

    job.psd(0, "--result", "result.json", changes={"timeouts.connect": 0.5}).wait(3)
    assert json.loads((job.folder / "result.json").read_text())["steps"] >= saved


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_the_shard_whose_disk_is_lost_is_named_to_latecomers_too(make_job, lost):
    job = make_job(training({**STORED, "timeouts.worker": 600}, shards=3, workers=1))

    def start_shards():
        return [job.psd(task, changes={"state.dir": f"disk-{task}"}) for task in range(3)]
    job.finish(start_shards(), job.start_workers())
    shutil.rmtree(job.folder / f"disk-{lost}")
    job.configure({"train.epochs": 9})
    shards, message = start_shards(), f"missing from the state.dir of psd {lost};"
    shards[0].wait_log(message)
    for process in [job.worker(0), *shards]:
        assert message in process.wait(1).log


def test_a_disk_that_is_lost_before_the_second_checkpoint_is_named(make_job):
    job = make_job(endless({**STORED, "train.history": "history.csv"}, shards=2, workers=1))
    shards = [job.psd(task, changes={"state.dir": f"disk-{task}"}) for task in range(2)]
    worker = job.worker(0)
    job.wait_step(10)
    shards[1].kill()
    job.psd(1, changes={"state.dir": "new-disk"})
    assert "missing from the state.dir of psd 1;" in worker.error(1)
    shards[0].wait(1)


def test_a_frozen_follower_is_named(make_job):
    job = make_job(endless({"timeouts.worker": "never"}, shards=2, workers=1))
    lead, follower, _ = start_briefly(job)
    job.wait_step(1)
    follower.freeze()
    assert "of waiting for psd 1" in lead.wait(3).log


def test_exports_do_not_keep_a_job_without_workers_alive(make_job):
    job = make_job(endless(shards=2, workers=1))
    lead, _, worker = start_briefly(job)
    job.wait_step(1)
    worker.kill()
    job.wait_until(lambda: job.psctl("export", "copy.safetensors", changes=BRIEF).wait(None).status)
    assert "of waiting for worker 0" in lead.wait(3).log


def test_a_psd_that_only_serves_outlives_any_number_of_followers(make_job):
    job = make_job(serving({**STORED, "variables.a": 0}, shards=2))
    follower = job.psd(1)
    follower.address()
    lead, until = job.psd(0, changes=BRIEF), time.monotonic() + 1.5 * BRIEF["timeouts.connect"]
    while time.monotonic() < until:
        follower.wait_log("joined the lead")
        job.ask("add", "a", "1")
        follower.kill()
        follower = job.psd(1)
    assert lead.running and lead.log.count("psd 1 hung up") > 3


def test_sigterm_before_the_result_is_written_counts_as_in_mid_job(make_job, hanging):
    job = make_job(training(STORED, shards=2, workers=1))
    job.psd(1, env=hanging("/journal.")).address()
    (job.folder / "hang").touch()  # So the follower cannot record the outcome.
    lead = job.psd(0, "--fail-on-term", "--result", "result.json")
    job.worker(0)
    lead.wait_log("finished at step")
    lead.signal(signal.SIGTERM)
    lead.wait(143)
    assert not (job.folder / "result.json").exists()


def test_a_gradient_that_is_not_finite_is_traced_and_sigterm_keeps_the_failure(make_job):
    job = make_job(scripted())
    shards = job.start_shards()
    with ScriptedWorker(shards) as worker:
        worker.push(worker.work_until("train", 1)["step"], [1], float("nan"))
        outcome = worker.outcome()
        assert (outcome["status"], outcome["steps"]) == (1, 1)
        assert "psd 1: training diverged at step 1: worker 0's gradient of \"w\" in slot 0" in (
            outcome["error"])
        for shard in reversed(shards):
            shard.signal(signal.SIGTERM)
            shard.wait(1)


@pytest.mark.parametrize("task", [0, 1])
def test_fail_on_term_is_for_a_job_that_is_not_over(make_job, task):
    job = make_job(scripted({"shutdown": "never"}))
    shards = job.start_shards("--fail-on-term")
    with ScriptedWorker(shards) as worker:
        worker.work_until("train", 2)
    shards[task].signal(signal.SIGTERM)
    shards[task].wait(143)
    shards[task] = job.psd(task, "--fail-on-term")
    job.wait_status(lambda status: status["checkpoint"] and status["shards"][1]["state"] == "up")
    with ScriptedWorker(shards) as worker:
        worker.answer(worker.work_until("train", 2))
        assert worker.outcome()["resumed_from"] == 2
    shards[task].signal(signal.SIGTERM)
    shards[task].wait(0)


def test_an_export_that_finds_no_memory_fails_alone(make_job):
    layers = [{"units": 2048, "activation": "relu"}] * 2 + [{"units": 1}]  # 16 MiB
    job = make_job(endless({"model.layers": layers, "optimizer.learning_rate": 1e-5}, workers=1))
    (lead,), _ = job.start()
    wait_ready(job)
    advance(job, 3)
    pages = int(Path(f"/proc/{lead.pid}/statm").read_text().split()[0])
    soft, hard = resource.prlimit(lead.pid, resource.RLIMIT_AS)
    resource.prlimit(lead.pid, resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**23, hard))
    assert "not enough memory on the lead" in job.psctl("export", "copy.safetensors").error(1)
    resource.prlimit(lead.pid, resource.RLIMIT_AS, (soft, hard))
    assert advance(job, 3)["state"] == "training"
    job.psctl("export", "copy.safetensors").wait(0)


def test_a_writer_is_told_why_its_write_was_not_acknowledged(make_job):
    job = make_job(serving({**STORED, "variables.a": 0, "shutdown": "never"}))
    psd = job.psd()
    job.ask("add", "a", "1")
    shutil.rmtree(job.folder / "state")
    writer = job.psctl("add", "a", "1", changes={"timeouts.connect": 0.5}).wait(3)
    assert psd.wait(1).log.splitlines()[0].partition(": ")[2] in writer.log


@pytest.mark.parametrize("changes", [
    {"model.layers": [{"units": 2, "activation": "tanh"}] * 1023 + [{"units": 1}]},
    {"data.ignore": [f"a_long_name_of_column_{index}" for index in range(3000)]},
], ids=["layers", "columns"])
def test_the_longest_settings_that_pass_the_check_fit_in_a_hello(make_job, changes):
    job = make_job(training({**changes, "train.steps": 1}, shards=2, workers=1))
    names = changes.get("data.ignore", []) + ["x", "y"]
    rows = [names] + [[str(row)] * len(names) for row in range(4)]
    (job.folder / "data.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    job.psd(0, "--check").wait(0)
    assert job.run()["state"] == "finished"
