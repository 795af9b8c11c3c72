"""The result, the output, the last checkpoint and every export are of the same weights."""

import json
import signal

import pytest

from faults import STORED
from harness import read_safetensors, training
from scripted_worker import ScriptedWorker, scripted

PATIENT = {"train.early_stopping": {"patience": 5}}


def steps_in(job, name):
    weights = set(read_safetensors(job.folder / name)[0]["w"])
    assert len(weights) == 1, weights
    return weights.pop()


def see_out(job, shards):
    job.psctl("done", task=0).wait()
    for shard in shards:
        shard.wait(0)


def assert_all_hold(job, shards, steps):
    """Ends the job, whose shards are still there, and returns them started again."""
    job.psctl("export", "live.safetensors").wait()
    see_out(job, shards)
    job.psctl("export", "offline.safetensors", "--offline").wait()
    shards = job.start_shards()
    job.psctl("export", "restarted.safetensors").wait()
    for name in ("model", "live", "offline", "restarted"):
        assert steps_in(job, f"{name}.safetensors") == steps, name
    return shards


def wait_apart(job, step):
    job.wait_status(lambda status: sorted(it["step"] for it in status["shards"]) == [step, step + 1]
                    and status["workers"][0]["state"] == "lost")


@pytest.mark.parametrize("fault", ["terminated", "saved"])
def test_a_checkpoint_from_before_the_last_validation_is_not_the_last(make_job, fault):
    job = make_job(scripted(PATIENT))
    shards = job.start_shards()
    with ScriptedWorker(shards, validation=4) as worker:
        worker.work_until("validation", 3)
    if fault == "terminated":
        shards[0].signal(signal.SIGTERM)
        assert "will resume from step 3" in shards[0].wait(0).log
        shards[0] = job.psd(0)
    else:
        assert job.ask("save")["step"] == 3
    with ScriptedWorker(shards, validation=4) as worker:
        worker.answer(worker.work_until("validation", 3))
        if fault == "terminated":
            assert worker.outcome()["best_epoch"] == 3
        else:  # The step is saved again in a new generation, which validates it again.
            worker.lead.until_closed()
    if fault == "saved":
        with ScriptedWorker(shards, validation=4) as worker:
            worker.answer(worker.work_until("validation", 3))
            assert worker.outcome()["best_epoch"] == 3
    assert_all_hold(job, shards, 3)


@pytest.mark.parametrize("ahead", [0, 1])
def test_a_last_step_that_could_not_be_saved_at_first_is_saved_at_last(make_job, ahead):
    job = make_job(scripted({"state.every_steps": 1}))
    shards = job.start_shards()
    with ScriptedWorker(shards) as worker:
        worker.push(worker.work_until("train", 2)["step"], [ahead])
    wait_apart(job, 2)
    with ScriptedWorker(shards) as worker:
        worker.answer(worker.work_until("train", 2))
        assert worker.outcome()["steps"] == 3
    assert_all_hold(job, shards, 3)


@pytest.mark.parametrize("ahead", [0, 1])
@pytest.mark.parametrize("stored", [True, False], ids=["stored", "volatile"])
def test_a_stop_with_the_shards_a_step_apart(make_job, ahead, stored):
    job = make_job(scripted({"train.epochs": 9, "train.history": "history.csv",
                             "state": {"dir": "state", "every_steps": 3} if stored else None}))
    shards = job.start_shards()
    with ScriptedWorker(shards) as worker:
        worker.push(worker.work_until("train", 4)["step"], [ahead])
    wait_apart(job, 4)
    steps = 3 if stored else 4
    stop = job.psctl("--json", "stop")
    assert stop.result()["step"] == steps_in(job, "model.safetensors") == steps
    assert (job.folder / "history.csv").read_text().splitlines()[-1].startswith(f"{steps},{steps},")
    if stored:
        assert stop.result()["abandoned_steps"] == 1 and "went back" in stop.log
        assert "going back to the checkpoint of step 3" in shards[0].log
        assert_all_hold(job, shards, 3)


def test_a_stop_in_a_validation_keeps_the_best_so_far_and_the_job_resumes_there(make_job):
    job = make_job(scripted(PATIENT))
    shards = job.start_shards()
    with ScriptedWorker(shards, validation=4) as worker:
        slot = worker.work_until("validation", 2)
        assert job.ask("stop")["step"] == 2
        worker.answer(slot)
        assert (worker.outcome()["best_epoch"], steps_in(job, "model.safetensors")) == (1, 1)
    with ScriptedWorker(assert_all_hold(job, shards, 1), validation=4) as worker:
        assert worker.lead.expect("assign").items() >= {"kind": "validation", "step": 2}.items()


@pytest.fixture
def finished(make_job):
    job = make_job(training({**STORED, "state.every_steps": 8, "data.validation_split": 0.2},
                            shards=2))
    job.run()
    return job


@pytest.mark.parametrize("damage", [
    lambda model: b"", lambda model: model[:-1] + bytes([model[-1] ^ 1]),
    lambda model: model.replace(b"tanh", b"relu")], ids=["empty", "weight", "metadata"])
def test_a_finished_job_writes_an_output_again_that_is_not_its_own(finished, damage):
    model = finished.model()
    assert damage(model) != model
    (finished.folder / "model.safetensors").write_bytes(damage(model))
    shards, workers = finished.start()
    assert finished.finish(shards, workers)["cluster"]["pushes"]["total"] == 0
    assert "is not the model that the job finished with" in shards[0].log
    assert finished.model() == model


@pytest.mark.parametrize("output_too", [False, True])
def test_a_finished_job_serves_no_older_checkpoint_in_place_of_its_last(finished, output_too):
    if output_too:
        (finished.folder / "model.safetensors").write_bytes(b"")
    for path in finished.folder.glob("state/step-*15-*"):
        path.unlink()
    message = "does not hold the weights that the job finished with"
    assert message in finished.psctl("export", "copy.safetensors", "--offline").error(1)
    finished.start_shards()
    assert message in finished.psctl("export", "copy.safetensors").error(1)
    assert message in finished.psctl("get", "layers.0.bias").error(1)
    assert not (finished.folder / "copy.safetensors").exists()


def test_a_job_that_stopped_early_serves_its_best_weights_to_get_too(make_job):
    job = make_job(training({"data.validation_split": 0.2, "train.epochs": 500, "shutdown": "never",
                             "train.early_stopping": {"patience": 2}}))
    assert job.finish([], job.start()[1])["state"] == "early_stopped"
    printed = json.loads(job.psctl("get", "layers.0.bias").wait().out)
    assert printed == pytest.approx(job.weights()["layers.0.bias"], rel=1e-6)
