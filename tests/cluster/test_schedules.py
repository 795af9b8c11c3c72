"""What the lead adds to the optimizer: the plateau schedule, and the gradient's norm."""

import csv
import math

import pytest

from faults import STORED, endless
from harness import changed, training
from raw_peer import frame
from scripted_worker import ScriptedWorker, scripted


def column(job, name):
    with open(job.folder / "history.csv") as history:
        return [float(row[name]) for row in csv.DictReader(history)]


@pytest.mark.parametrize("changes, recorded, applied", [
    ({}, [1, 1, 1, 0.5, 0.5, 0.25], [1, 1, 1, 0.5, 0.5, 0.25]),
    ({"optimizer.groups": [{"match": ["w"], "learning_rate": 2}],
      "optimizer.min_learning_rate": 0.5}, [1, 1, 1, 0.5, 0.5, 0.5], [2, 2, 2, 1, 1, 0.5])])
def test_plateau_lowers_the_rate_on_every_shard_and_survives_a_rollback(make_job, changes, recorded,
                                                                        applied):
    job = make_job(scripted({
        "train.epochs": 6, "train.history": "history.csv", "state.every_steps": 1,
        "optimizer.schedule": "plateau", "optimizer.patience": 1, "optimizer.factor": 0.5,
        **changes}))
    shards = job.start_shards()

    def stall_until(worker, last_step):
        while (slot := worker.lead.expect("assign"))["step"] < last_step or slot["kind"] == "train":
            if slot["kind"] != "validation":
                worker.answer(slot)
                continue
            worker.lead.send(frame("score", kind="validation", step=slot["step"], loss=1.0))
    with ScriptedWorker(shards, validation=4) as worker:
        stall_until(worker, 5)
    shards[1].kill()
    shards[1] = job.psd(1)
    shards[0].wait_log("resuming from the checkpoint")
    with ScriptedWorker(shards, validation=4) as worker:
        stall_until(worker, 6)
        worker.lead.send(frame("score", kind="validation", step=6, loss=1.0))
        assert worker.outcome()["state"] == "finished"
    assert column(job, "learning_rate") == recorded
    assert set(job.weights()["w"]) == {sum(applied)}


def test_the_history_has_the_norm_before_clipping(make_job):
    job = make_job(scripted({"train.history": "history.csv", "optimizer.clip_norm": 1}))
    with ScriptedWorker(job.start_shards()) as worker:
        worker.answer(worker.work_until("train", 2))
        worker.outcome()
    assert column(job, "gradient_norm") == pytest.approx([math.sqrt(32)] * 3)
    assert job.weights()["w"] == pytest.approx(3 / math.sqrt(32), rel=1e-5)


def test_the_norm_of_an_unfinished_epoch_is_checkpointed(make_job):
    job = make_job(training({**STORED, "optimizer.clip_norm": 0.1, "train.history": "history.csv",
                             "train.steps": 6}))
    job.run()
    job.configure({"train.steps": 12})
    job.run()
    straight = make_job(changed(job.config, {"state": None}))
    straight.run()
    assert column(job, "gradient_norm") == column(straight, "gradient_norm")
    assert job.model() == straight.model()


def test_status_has_the_norm_only_under_clipping(make_job):
    clipped, plain = make_job(endless({"optimizer.clip_norm": 0.1})), make_job(endless())
    for job in (clipped, plain):
        job.start()
    assert clipped.wait_step(1)["gradient_norm"] > 0
    assert "gradient_norm" not in plain.wait_step(1)
