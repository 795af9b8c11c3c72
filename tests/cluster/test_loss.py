"""Workers and shards that are killed, frozen or terminated in the middle of a job."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from faults import STORED, advance, compare_stopped, endless, stop_and_compare, wait_ready
from harness import serving, training
from raw_peer import RawPeer, frame, hello


def start(make_job, changes=None, shards=2, workers=2):
    job = make_job(endless(changes, shards=shards, workers=workers))
    processes = job.start()
    wait_ready(job)
    return job, *processes


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_the_others_go_on_without_worker_0_and_it_rejoins(make_job, transport):
    job, shards, workers = start(make_job, {"cluster.transport": transport})
    workers[0].kill()
    shards[0].wait_log(r"worker 0 hung up at step \d+; its slots go to the others")
    assert advance(job)["workers"][0]["state"] == "lost"

    workers[0] = job.worker(0)
    slots = wait_ready(job)["workers"][0]["slots"]
    job.wait_status(lambda status: status["workers"][0]["slots"] > slots)
    assert stop_and_compare(job, make_job, shards, workers)["cluster"]["recoveries"] == 0


def test_under_wait_no_step_is_taken_until_the_worker_is_back(make_job):
    job, shards, workers = start(make_job, {"sync.on_worker_loss": "wait"})
    workers[1].kill()
    lost_at = int(shards[0].wait_log(r"worker 1 hung up at step (\d+); waiting for it")[1])
    workers[0].wait_log(r"waiting for worker 1 at step")
    status = job.status()
    assert status["waiting_for"] == ["worker 1"] and status["step"] <= lost_at + 1

    workers[1] = job.worker(1)
    advance(job)
    stop_and_compare(job, make_job, shards, workers)


def test_under_wait_a_worker_that_stays_away_is_status_3(make_job):
    job, shards, workers = start(make_job, {"sync.on_worker_loss": "wait", "timeouts.connect": 3})
    workers[1].kill()
    for process in [*shards, workers[0]]:
        assert re.search(r"gave up after 3 s .* worker 1", process.wait(3).log)


def test_under_abort_a_lost_worker_fails_everyone(make_job):
    job, shards, workers = start(make_job, {"sync.on_worker_loss": "abort", "timeouts.worker": 2})
    workers[1].kill()
    for process in [*shards, workers[0]]:
        assert re.search(r"aborted.*worker 1 hung up", process.wait(1).log)
    assert not (job.folder / "model.safetensors").exists()


def test_a_frozen_worker_is_passed_over_before_any_deadline(make_job):
    job, shards, workers = start(make_job, {"timeouts.worker": "never"})
    workers[1].freeze()
    advance(job, 100)
    workers[1].thaw()
    advance(job)
    stop_and_compare(job, make_job, shards, workers)
    assert "is back" not in shards[0].log


def test_status_shows_a_frozen_worker_as_silent_until_it_wakes(make_job):
    job, _, workers = start(make_job)
    workers[1].freeze()
    job.wait_worker(1, "silent")
    workers[1].thaw()
    job.wait_worker(1, "ready", "slow")


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_frozen_worker_is_replaced_and_fenced_when_it_wakes(make_job, transport):
    job, shards, workers = start(make_job, {"timeouts.worker": 1.5, "cluster.transport": transport})
    sleeper = workers[1]
    sleeper.freeze()
    workers[1] = job.worker(1)
    shards[0].wait_log(r"worker 1 was silent(.|\n)*worker 1 is back")
    sleeper.thaw()
    assert "task index 1 is taken" in sleeper.wait(4).log
    advance(job)
    stop_and_compare(job, make_job, shards, workers)


def test_a_worker_keeps_its_index_through_a_long_data_load(make_job):
    job = make_job(training({"timeouts.worker": 1}))
    os.mkfifo(job.folder / "pipe.csv")
    shards = job.start_shards()
    workers = [job.worker(0), job.worker(1, changes={"data.train": "pipe.csv"})]
    with open(job.folder / "pipe.csv", "w") as pipe:  # Opens once the worker has joined.
        shards[0].wait_log(r"waiting for worker 1 to join")
        pipe.write((job.folder / "data.csv").read_text())
    assert job.finish(shards, workers)["state"] == "finished"
    assert "silent" not in shards[0].log


@pytest.mark.parametrize("task", [0, 1])
def test_a_terminated_shard_saves_exits_0_and_resumes(make_job, task):
    job, shards, workers = start(make_job, STORED)
    step = job.status()["step"]
    shards[task].signal(signal.SIGTERM)
    shards[task].wait(0)
    shards[task] = job.psd(task)
    assert int(shards[0].wait_log(r"resuming from the checkpoint of step (\d+)")[1]) >= step
    advance(job)
    stop_and_compare(job, make_job, shards, workers)


def test_a_stop_waits_for_an_absent_follower_and_writes_the_stored_model(make_job):
    job, shards, workers = start(make_job, STORED)
    saved = job.ask("save")["step"]
    shards[1].kill()
    job.wait_status(lambda status: status["state"] == "recovering")
    with RawPeer(shards[0].address()) as control:
        control.send(hello() + frame("request", op="stop", id=1) + frame("ping"))
        control.expect("pong")  # So the stop has been heard.
        assert job.status()["state"] == "recovering"
        shards[1] = job.psd(1)
        control.expect("reply")
    assert compare_stopped(job, make_job, shards, workers)["steps"] == saved > 0


def test_connections_that_arrive_during_the_last_commit_do_not_keep_psd_alive(make_job):
    psd = make_job(serving(STORED)).psd()
    with contextlib.ExitStack() as peers:
        writer = peers.enter_context(RawPeer(psd.address()))
        writer.send(hello())
        since = writer.expect("accept")["since"]
        psd.freeze()
        writer.send(frame("request", bytes(8), op="set", name="a", id=1, since=since))
        for _ in range(120):  # More than psd accepts in one turn of its loop.
            peers.enter_context(RawPeer(psd.address()))
        psd.signal(signal.SIGTERM)
        psd.thaw()
        psd.wait(0)


def test_after_sigterm_to_everything_the_same_commands_resume(make_job):
    job, shards, workers = start(make_job, STORED)
    saved = job.ask("save")["step"]
    for process in workers + shards:
        process.signal(signal.SIGTERM)
    for shard in shards:
        shard.wait(0)
    for worker in workers:
        assert worker.wait(None).status in (128 + signal.SIGTERM, -signal.SIGTERM)
        assert worker.result(None)["state"] == "interrupted"

    shards, workers = job.start()
    wait_ready(job)
    assert stop_and_compare(job, make_job, shards, workers)["resumed_from"] >= saved > 0


@pytest.mark.parametrize("task", [0, 1])
def test_without_a_state_directory_a_lost_shard_fails_everyone(make_job, task):
    job, shards, workers = start(make_job)
    shards.pop(task).kill()
    for process in shards + workers:
        assert "without state.dir the job cannot recover" in process.wait(1).log
    assert not (job.folder / "model.safetensors").exists()


def pid_of(job, program, task):
    """Finds a process that psd-launch started, by the resolved job among its arguments."""
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            named = (entry / "comm").read_text().strip() == program
            place = (entry / "cmdline").read_text() + (entry / "environ").read_text()
        except (OSError, UnicodeError):
            continue
        has_task = re.search(rf"(--task\0|PSD_TASK=){task}\0", place)
        if named and has_task and str(job.folder) in place:
            return int(entry.name)
    return None


def test_psd_launch_restarts_what_is_killed_and_the_model_is_the_same(make_job):
    job = make_job(endless({**STORED, "state.every_steps": 500}, shards=2))
    job.expect_restarts(3)
    launcher = job.launch()
    wait_ready(job)
    for program, task in [("psd-worker", 0), ("psd", 1), ("psd", 0)]:
        pid = pid_of(job, program, task)
        os.kill(pid, signal.SIGKILL)
        job.wait_until(lambda: pid_of(job, program, task) not in (None, pid), "a restart")
        wait_ready(job)
    stop_and_compare(job, make_job, [], [launcher])
