"""Every wait says whom it is for, and ends with status 3."""

import socket

import pytest

from harness import serving, training

BRIEF = {"timeouts.connect": 0.3}
# Also bounds the waits that must succeed, which a loaded machine stretches.
ROOMY = {"timeouts.connect": 3}


@pytest.mark.parametrize("start", [["psd-worker", "train"], ["psctl", "status"], ["psd"]],
                         ids=lambda start: start[0])
def test_the_lead_never_starts(make_job, start):
    job = make_job(training(BRIEF, shards=2))
    message = job.program(*start, task=None if start[0] == "psctl" else 1).error(3)
    assert "gave up" in message and "psd 0" in message and "no address is published" in message


@pytest.mark.parametrize("listening", [False, True], ids=["closed", "mute"])
def test_nothing_answers_at_the_address(make_job, listening):
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        if listening:
            holder.listen()
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        worker = make_job(training({**BRIEF, "cluster.ps": [address]})).worker(0)
        message = worker.error(3)
    assert "gave up" in message and "psd 0" in message
    assert worker.result(3)["state"] == "failed"


def test_the_lead_names_everybody_who_never_came(make_job):
    job = make_job(training(BRIEF, shards=2))
    assert job.psd().error(3).endswith("waiting for psd 1, worker 0, worker 1 to join")


def test_those_who_came_are_told_who_did_not(make_job):
    job = make_job(training(shards=2, workers=3))
    others = [job.psd(1), job.worker(0), job.worker(2)]
    for process in others:
        process.wait_log("waiting for psd 0")
    lead = job.psd(0, changes=ROOMY)
    for process in [lead, *others]:
        assert process.wait(3).log.count("of waiting for worker 1 to join") == 1, process.log
    assert not (job.folder / "model.safetensors").exists()


def test_a_wait_is_reported_while_it_lasts(make_job):
    job = make_job(training())
    psd, worker = job.psd(), job.worker(0)
    psd.wait_log("waiting for worker 1 to join")
    worker.wait_log("psd 0 is waiting for worker 1 to join")


def test_a_done_that_never_comes(make_job):
    job = make_job(serving())
    assert job.psd(changes=BRIEF).error(3).endswith("waiting for worker 0, worker 1 to be done")


def test_shutdown_never_has_no_deadline(make_job):
    job = make_job(serving({"shutdown": "never", "variables.a": 8}))
    job.psd(changes=BRIEF).address()
    make_job(serving({"timeouts.connect": 0.6})).psd().wait(3)
    assert job.ask("get", "a") == 8
