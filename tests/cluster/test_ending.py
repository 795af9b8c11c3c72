"""The done-counter, and who exits when."""

import re
import signal

import pytest

from harness import ENDLESS, serving, training


def logged_as_done(shard):
    return [int(task) for task in re.findall(r"worker (\d+) is done", shard.log)]


@pytest.mark.parametrize("state", [None, {"dir": "state"}], ids=["volatile", "stored"])
def test_shards_count_each_worker_once_and_exit_after_the_last(make_job, state):
    job = make_job(serving({"state": state}, shards=2, workers=3))
    shards = job.start_shards()
    for task in (2, 2, 0, 2, 0):
        job.psctl("done", task=task).wait()
    shards[1].wait_log("worker 0 is done")
    status = job.status()
    assert (status["done"], status["waiting_for"]) == (2, ["worker 1"])
    assert all(shard.running for shard in shards)

    job.psctl("done", task=1).wait()
    for shard in shards:
        assert logged_as_done(shard.wait(0)) == [2, 0, 1]


def test_a_shard_that_starts_late_learns_who_is_done(make_job):
    job = make_job(serving(shards=2))
    lead = job.psd(0)
    for task in (0, 1):
        job.psctl("done", task=task).wait()
    assert logged_as_done(job.psd(1).wait(0)) == [0, 1]
    lead.wait(0)


def test_a_done_survives_a_kill(make_job):
    job = make_job(serving({"state.dir": "state"}))
    psd = job.psd()
    job.psctl("done", task=0).wait()
    psd.kill()
    psd = job.psd()
    job.psctl("done", task=1).wait()
    psd.wait(0)


def test_done_of_an_unknown_worker_is_refused(make_job):
    job = make_job(serving())
    job.psd()
    assert "the job has 2" in job.psctl("done", task=2).error(4)
    assert job.status()["done"] == 0


def test_shutdown_never_serves_on_after_training(make_job):
    job = make_job(training({"shutdown": "never"}, shards=2))
    shards, workers = job.start()
    first = job.finish([], workers)
    status = job.status()
    assert (status["state"], status["done"], status["waiting_for"]) == ("finished", 2, [])

    again = job.worker(0).result()
    assert (again["weights_digest"], again["pushes"]["applied"]) == (first["weights_digest"], 0)
    for shard in shards:
        assert shard.running
        shard.signal(signal.SIGTERM)
        shard.wait(0)


def test_a_latecomer_is_told_that_the_job_has_finished(make_job):
    job = make_job(training({"sync.min_workers": 1, "timeouts.worker": 600}, shards=2))
    shards = job.start_shards()
    first = job.worker(0).result()
    late = job.finish(shards, [job.worker(1)])
    assert (late["state"], late["weights_digest"]) == ("finished", first["weights_digest"])
    assert late["pushes"]["applied"] == 0


def test_a_worker_that_never_comes_is_excused_after_training(make_job):
    job = make_job(training({"sync.min_workers": 1, "timeouts.worker": 2}, shards=2))
    shards = job.start_shards()
    assert job.finish(shards, [job.worker(0)])["steps"] == 20
    assert "worker 1 never said that it was done" in shards[0].log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupted_worker_is_not_done(make_job, number):
    job = make_job(training(ENDLESS))
    _, workers = job.start()
    job.wait_step(1)
    workers[1].signal(number)
    assert workers[1].result(None)["state"] == "interrupted"
    assert workers[1].status in (128 + number, -number)  # A shell shows both alike.
    assert job.wait_worker(1, "lost")["done"] == 0
