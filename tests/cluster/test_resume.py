"""Starting a job again on its stored state."""

import pytest

from faults import STORED
from harness import changed, synthetic_rows, training, write_table

BASE = {**STORED, "sync.slots": 3, "train.history": "history.csv", "timeouts.connect": 60,
        "model.layers": [{"units": 40, "activation": "tanh", "dropout": 0.1}, {"units": 1}]}


def finished(make_job, changes=None, shards=2):
    job = make_job(training({**BASE, **(changes or {})}, shards=shards))
    return job, job.run()


def checkpoints(folder):
    return {path.name: path.read_bytes() for path in folder.glob("step-*")}


def assert_as_if_straight(job, make_job):
    straight = make_job(changed(job.config, {"state": None}))
    straight.run()
    assert job.model() == straight.model()
    assert (job.folder / "history.csv").read_text() == (straight.folder / "history.csv").read_text()


def assert_refused(job, *phrases, arguments=()):
    before = checkpoints(job.folder / "state"), job.model()
    log = job.psd(0, *arguments).wait(4).log
    assert all(phrase in log for phrase in phrases), log
    assert (checkpoints(job.folder / "state"), job.model()) == before


def test_a_finished_job_is_not_trained_again(make_job):
    job, first = finished(make_job)
    written = (job.folder / "model.safetensors").stat().st_mtime_ns
    shards, workers = job.start()
    again = job.finish(shards, workers)
    assert (again["resumed_from"], again["pushes"]["applied"]) == (20, 0)
    assert again["weights_digest"] == first["weights_digest"]
    assert "finished earlier" in shards[0].log
    assert (job.folder / "model.safetensors").stat().st_mtime_ns == written


def test_a_refused_follower_exits_4_although_it_remembers_the_job_as_finished(make_job):
    job, _ = finished(make_job)
    job.psd(0).address()
    assert "job differs" in job.psd(1, changes={"job": "other"}).error(4)


def test_an_export_from_a_finished_job_gives_up_on_an_absent_follower(make_job):
    job, _ = finished(make_job)
    lead = job.psd(0, changes={"shutdown": "never", "timeouts.connect": 1})
    export = job.psctl("export", "copy.safetensors", changes={"timeouts.connect": "never"})
    assert "waiting for psd 1" in export.error(3)
    assert lead.running and not (job.folder / "copy.safetensors").exists()


def test_a_finished_job_writes_its_lost_model_again_without_training(make_job):
    job, _ = finished(make_job)
    model = job.model()
    (job.folder / "model.safetensors").unlink()
    assert job.run()["cluster"]["pushes"]["total"] == 0
    assert job.model() == model


@pytest.mark.parametrize("first, raised", [
    ({}, {"train.epochs": 9}),
    ({"data.validation_split": 0.2, "cluster.compression": "bf16"}, {"train.epochs": 9}),
    ({"train.steps": 6, "data.validation_split": 0.1}, {"train.steps": 15}),
], ids=["epochs", "bf16", "steps"])
def test_a_longer_job_goes_on_to_the_bytes_of_a_straight_run(make_job, first, raised):
    job, before = finished(make_job, first)
    job.configure(raised)
    after = job.run()
    assert after["resumed_from"] == before["steps"] < after["steps"]
    assert_as_if_straight(job, make_job)


def test_a_cosine_schedule_cannot_be_lengthened(make_job):
    job, _ = finished(make_job, {"optimizer.schedule": "cosine"})
    job.configure({"train.epochs": 9})
    assert_refused(job, "train.epochs is 9, but the stored state has 5", "cosine")


def test_a_job_that_stopped_early_stays_stopped(make_job):
    job, first = finished(make_job, {"data.validation_split": 0.2, "train.epochs": 500,
                                     "train.early_stopping": {"patience": 2}})
    model = job.model()
    job.configure({"train.epochs": 900})
    again = job.run()
    assert first["state"] == again["state"] == "early_stopped"
    assert (again["steps"], job.model()) == (first["steps"], model)


@pytest.mark.parametrize("key, old, new", [("train.seed", 1, 2), ("train.batch_size", 16, 8),
                                           ("sync.slots", 3, 2)])
def test_a_changed_setting_is_refused_even_with_allow_changes(make_job, key, old, new):
    job, _ = finished(make_job, shards=1)
    job.configure({key: new, "train.epochs": 9})
    assert_refused(job, f"{key} is {new}, but the stored state has {old}", "psctl reset",
                   arguments=["--allow-changes"])


def test_a_changed_setting_refuses_every_process_of_an_unfinished_job(make_job):
    job = make_job(training({**BASE, "train.epochs": 10**9}, shards=2))
    processes = job.start()
    job.wait_step(1)
    job.ask("stop")
    job.finish(*processes)
    before = checkpoints(job.folder / "state")
    job.configure({"train.seed": 2})
    assert "train.seed is 2, but the stored state has 1" in job.launch().wait(4).log
    assert checkpoints(job.folder / "state") == before


def test_allow_changes_resumes_with_a_new_learning_rate(make_job):
    job, first = finished(make_job)
    job.configure({"optimizer.learning_rate": 1e-30, "train.epochs": 9})
    assert_refused(job, "optimizer.learning_rate", "0.01", "--allow-changes")
    result = job.finish(job.start_shards("--allow-changes"), job.start_workers())
    assert (result["resumed_from"], result["steps"]) == (20, 36)
    assert result["weights_digest"] == first["weights_digest"]  # So small a rate moves nothing.


@pytest.mark.parametrize("epochs", [5, 9], ids=["finished", "lengthened"])
def test_changed_data_is_refused(make_job, epochs):
    job, _ = finished(make_job)
    before = checkpoints(job.folder / "state")
    job.configure({"train.epochs": epochs})
    write_table(job.folder / "data.csv", synthetic_rows(seed=2))
    for worker in job.start()[1]:
        log = worker.wait(4).log
        assert "does not match the stored job" in log and "data" in log.splitlines()[-1]
    assert checkpoints(job.folder / "state") == before


def test_reset_moves_the_state_aside_and_the_job_starts_afresh(make_job):
    job, _ = finished(make_job)
    before = checkpoints(job.folder / "state")
    job.configure({"train.seed": 2})
    job.psctl("reset").wait()
    assert job.run()["resumed_from"] is None
    assert [checkpoints(aside) for aside in job.folder.glob("state/reset-*")] == [before]
    assert_as_if_straight(job, make_job)


def test_a_job_resumes_on_other_numbers_of_shards_and_workers(make_job):
    job, result = finished(make_job, {"data.validation_split": 0.2,
                                      "train.early_stopping": {"patience": 50}})
    for shards, workers in [(3, 1), (1, 3), (2, 2)]:
        job.configure({"cluster.ps": ["127.0.0.1:0"] * shards, "cluster.worker": workers,
                       "train.epochs": result["epochs"] + 2})
        steps, result = result["steps"], job.run()
        assert result["resumed_from"] == steps
    assert_as_if_straight(job, make_job)


def test_shards_need_no_shared_disk(make_job):
    job = make_job(training(BASE, shards=2))
    for epochs in (5, 9):
        job.configure({"train.epochs": epochs})
        shards = [job.psd(task, changes={"state.dir": f"disk-{task}"}) for task in range(2)]
        result = job.finish(shards, job.start_workers())
    assert result["resumed_from"] == 20
    for task in range(2):
        names = checkpoints(job.folder / f"disk-{task}")
        assert len(names) == 3 and all(f".shard-{task}-of-2." in name for name in names)
    assert_as_if_straight(job, make_job)


@pytest.mark.parametrize("keep, steps", [(2, [18, 20]), (4, [12, 15, 18, 20])])
def test_only_the_newest_checkpoints_are_kept(make_job, keep, steps):
    job, _ = finished(make_job, {"state.every_steps": 3, "state.keep": keep})
    names = sorted(checkpoints(job.folder / "state"))
    assert [int(name.split("-")[1]) for name in names] == sorted(2 * steps)


# A range this long is copied for a checkpoint in several turns, beside the next update.
LARGE = {"model.layers": [{"units": 2200}, {"units": 2200}, {"units": 1}], "state.dir": "state",
         "train.output": None}


def test_a_step_that_fails_does_not_take_the_checkpoint_before_it_along(make_job):
    job = make_job(training({**LARGE, "optimizer": {"name": "sgd", "learning_rate": 1e6},
                             "state.every_steps": 1}, workers=1))
    (shard,), (worker,) = job.start()
    steps = worker.result(1)["steps"]
    shard.wait(1)
    assert max(int(path.name.split("-")[1]) for path in job.folder.glob("state/step-*")) == steps
