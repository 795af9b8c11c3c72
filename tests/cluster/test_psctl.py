"""Watching and steering a training job."""

import numpy as np
import pytest

from faults import wait_ready
from harness import BUILD, ENDLESS, read_safetensors, serving, synthetic_rows, training

STORED = {"state.dir": "state"}


def run_to(make_job, step):
    """The same job, undisturbed, ending at that step."""
    job = make_job(training({**ENDLESS, "train.steps": step, "sync.slots": 2}, workers=1))
    job.run()
    return job


def test_status_of_a_running_job(make_job):
    job = make_job(training({"train.epochs": 10**6}, shards=3))
    job.start()
    job.wait_step(10)
    status = wait_ready(job)
    assert (status["job"], status["state"], status["done"]) == ("test", "training", 0)
    assert (status["steps"], status["epoch"]) == (4 * 10**6, status["step"] // 4)
    assert status["loss"] > 0 and status["steps_per_second"] > 0
    assert [worker["task"] for worker in status["workers"]] == [0, 1]
    assert [shard["task"] for shard in status["shards"]] == [0, 1, 2]
    assert sum(shard["bytes"] for shard in status["shards"]) == 71 * 4

    text = job.psctl("status").wait().out
    assert all(word in text for word in ("training", "step", "loss", "steps/s")), text


def test_status_names_whom_the_job_waits_for(make_job):
    job = make_job(training({**ENDLESS, "sync.on_worker_loss": "wait"}))
    _, workers = job.start()
    job.wait_step(1)
    workers[1].kill()
    status = job.wait_worker(1, "lost")
    assert (status["state"], status["waiting_for"]) == ("waiting", ["worker 1"])
    assert "waiting for worker 1" in job.psctl("status").wait().out


def test_the_trainings_variables_can_be_read_but_not_written(make_job):
    job = make_job(training({"shutdown": "never", "variables.a": 8}, shards=3))
    job.finish([], job.start()[1])
    weights = job.weights()
    listed = job.ask("list")
    assert listed["variables"]["a"] == 8
    assert listed["model"] == {name: list(tensor.shape) for name, tensor in weights.items()}
    assert (job.ask("get", "global_step"), job.ask("get", "epoch")) == (20, 5)
    for name, tensor in weights.items():
        assert np.array_equal(np.float32(job.ask("get", name)), tensor)
    for name in ("epoch", "layers.1.bias"):
        assert "can only be read" in job.psctl("set", name, 1).error(2)


def test_live_export_is_the_model_of_one_step(make_job):
    job = make_job(training(ENDLESS, shards=3))
    job.start()
    job.wait_step(1)
    step = job.ask("export", "live.safetensors")["step"]
    job.close()
    assert (job.folder / "live.safetensors").read_bytes() == run_to(make_job, step).model()


def test_offline_export_is_the_saved_checkpoint(make_job):
    job = make_job(training({**ENDLESS, **STORED, "state.every_seconds": "never"}, shards=3))
    job.start()
    job.wait_step(1)
    step = job.ask("save")["step"]
    assert job.status()["checkpoint"]["step"] == step > 0
    job.close()
    assert job.ask("export", "--offline", "saved.safetensors")["step"] == step
    assert (job.folder / "saved.safetensors").read_bytes() == run_to(make_job, step).model()


@pytest.mark.parametrize("offline", [False, True], ids=["live", "offline"])
def test_an_exported_model_is_evaluated_with_no_cluster(make_job, offline):
    changes = {**STORED, "shutdown": "never", "data.test": "data.csv", "data.normalize": "none"}
    job = make_job(training(changes, shards=3))
    result = job.finish([], job.start()[1])
    if offline:
        job.close()
    job.ask("export", "exported.safetensors", *["--offline"] * offline)
    job.close()
    job.file.unlink()
    command = [BUILD / "psd-worker", "eval", "--json", "exported.safetensors", "data.csv"]
    score = job.spawn("eval", command).result()

    tensors, _ = read_safetensors(job.folder / "exported.safetensors")
    rows = np.array(synthetic_rows())
    hidden = np.tanh(rows[:, :-1] @ tensors["layers.0.weight"].T + tensors["layers.0.bias"])
    errors = hidden @ tensors["layers.1.weight"][0] + tensors["layers.1.bias"] - rows[:, -1]
    assert score["rows"] == 60
    assert score["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert score["rmse"] == pytest.approx(result["test_rmse"], rel=1e-5)


def test_nothing_to_save_or_export(make_job):
    job = make_job(training())
    job.psd()
    assert "no state.dir" in job.psctl("save").error(2)
    assert "training has not begun" in job.psctl("export", "out").error(1)
    assert not (job.folder / "out").exists()


@pytest.mark.parametrize("shards", [1, 3])
def test_a_stopped_job_has_its_model_and_resumes(make_job, shards):
    job = make_job(training({**ENDLESS, **STORED}, shards=shards))
    cluster = job.start()
    job.wait_step(1)
    answer = job.ask("stop")
    step, stopped = answer["step"], job.finish(*cluster)
    assert (answer["state"], stopped["state"], stopped["steps"]) == ("stopped", "stopped", step)
    assert job.model() == run_to(make_job, step).model()

    job.configure({"train.steps": step + 10})
    resumed = job.run()
    assert (resumed["state"], resumed["resumed_from"]) == ("finished", step)
    assert job.model() == run_to(make_job, step + 10).model()


def test_stop_before_training_ends_everybody_latecomers_too(make_job):
    job = make_job(training({"timeouts.worker": "never"}, shards=2))
    shards, worker = job.start_shards(), job.worker(1)
    job.wait_joined(1)
    assert job.ask("stop")["step"] == 0
    assert worker.result()["state"] == "stopped"
    assert job.finish(shards, [job.worker(0)])["state"] == "stopped"


def test_stop_ends_a_psd_that_only_serves(make_job):
    job = make_job(serving({"shutdown": "never"}, shards=2))
    shards = job.start_shards()
    shards[1].wait_log("joined the lead")
    job.ask("stop")
    for shard in shards:
        shard.wait(0)


def test_reset_moves_the_state_aside_so_that_another_job_can_start(make_job):
    job = make_job(training(STORED, shards=2))
    job.run()
    stored = {path.read_bytes() for path in job.folder.glob("state/step-*")}
    job.configure({"train.seed": 2})
    shards = [job.psd(0), job.psd(1)]
    message = shards[0].error(4)
    assert "train.seed" in message and "psctl reset" in message
    job.close()

    job.psctl("reset").wait()
    assert stored and stored == {path.read_bytes() for path in job.folder.rglob("step-*")}
    result = job.run()
    assert (result["steps"], result["resumed_from"]) == (20, None)


def test_reset_is_refused_while_psd_runs(make_job):
    job = make_job(serving({**STORED, "variables.a": 8}))
    job.psd()
    job.ask("add", "a", 5)
    assert "in use" in job.psctl("reset").error(2)
    assert job.ask("get", "a") == 13
