"""Who must take part in a step: min_workers, start_delay, backup workers and async mode."""

import pytest

from harness import ENDLESS, training

VERDICTS = ("applied", "stale", "duplicate")
# Every step has rows for each of up to 6 slots.
STEPS = {"train.epochs": None, "train.steps": 200}


def train_and_count(job):
    """Runs the job, checks that psd and the workers count pushes alike, and returns the status."""
    job.configure({"shutdown": "never"})
    _, workers = job.start()
    results = [worker.result() for worker in workers]
    status = job.status()
    assert status["state"] == "finished"
    for result, seen in zip(results, status["workers"]):
        assert result["pushes"] == {verdict: seen[verdict] for verdict in VERDICTS}
    totals = {verdict: sum(seen[verdict] for seen in status["workers"]) for verdict in VERDICTS}
    assert status["pushes"] == {"total": sum(totals.values()), **totals}
    return status


def test_worker_addresses_are_only_counted(make_job):
    job = make_job(training({"cluster.worker": ["nowhere.invalid:1", "nowhere.invalid:2"]}))
    assert job.run()["weights_digest"] == make_job(training()).run()["weights_digest"]


def test_one_worker_trains_while_another_sleeps_for_an_hour(make_job):
    job = make_job(training({"sync.min_workers": 1, "sync.start_delay": 3600}))
    shards, sleeper = job.start_shards(), job.worker(1)
    assert job.wait_worker(1, "delayed")["step"] == 0
    result = job.finish(shards, [job.worker(0), sleeper])
    assert result["cluster"]["slots"] == [40, 0]
    assert result["weights_digest"] == make_job(training()).run()["weights_digest"]


def test_a_delayed_worker_counts_as_joined(make_job):
    result = make_job(training({"sync.start_delay": 3600})).run()
    assert result["cluster"]["slots"] == [40, 0]


def test_a_delayed_worker_takes_part_when_its_time_comes(make_job):
    job = make_job(training({**ENDLESS, "sync.start_delay": 0.2}))
    cluster = job.start()
    job.wait_status(lambda status: status["workers"][1]["applied"] > 0)
    job.ask("stop")
    assert job.finish(*cluster)["state"] == "stopped"


def test_the_first_step_waits_for_min_workers(make_job):
    job = make_job(training({**ENDLESS, "sync.min_workers": 2}, workers=3))
    job.start_shards()
    job.worker(2)
    status = job.wait_joined(2)
    assert (status["state"], status["step"]) == ("waiting", 0)
    job.worker(1)
    assert job.wait_step(10)["workers"][0]["state"] == "absent"


@pytest.mark.parametrize("shards", [1, 2])
def test_a_frozen_worker_does_not_hold_up_a_job_with_a_backup(make_job, shards):
    changes = {**ENDLESS, "sync.backup_workers": 1, "timeouts.worker": "never"}
    job = make_job(training(changes, shards=shards, workers=4))
    servers, workers = job.start()
    job.wait_step(1)
    workers[3].freeze()
    job.wait_step(job.status()["step"] + 200)
    step = job.ask("stop")["step"]
    result = job.finish([], workers[:3])
    assert result["cluster"]["pushes"]["applied"] == 3 * step
    workers[3].thaw()
    assert job.finish(servers, workers[3:])["weights_digest"] == result["weights_digest"]


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("replicas", [2, 4, 6], ids=["below", "at", "above"])
def test_each_step_applies_replicas_to_aggregate_gradients(make_job, replicas, shards):
    changes = {**STEPS, "sync.replicas_to_aggregate": replicas}
    status = train_and_count(make_job(training(changes, shards=shards, workers=4)))
    assert (status["step"], status["pushes"]["applied"]) == (200, replicas * 200)


@pytest.mark.parametrize("replicas", [4, 6])
def test_replicas_at_or_above_the_workers_are_slots(make_job, replicas):
    spelt = make_job(training({"sync.replicas_to_aggregate": replicas}, workers=4))
    slots = make_job(training({"sync.slots": replicas}, workers=1))
    assert spelt.run()["weights_digest"] == slots.run()["weights_digest"]


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("bound", [1, 2, 8])
def test_async_applies_no_gradient_older_than_max_staleness(make_job, bound, shards):
    changes = {**STEPS, "sync.mode": "async", "sync.max_staleness": bound}
    status = train_and_count(make_job(training(changes, shards=shards, workers=4)))
    assert (status["step"], status["pushes"]["applied"]) == (200, 200)
    assert 1 <= status["max_staleness"] <= bound


def test_async_without_staleness_is_sync_with_one_slot(make_job):
    fresh = make_job(training({"sync.mode": "async", "sync.max_staleness": 0}, shards=2, workers=3))
    assert fresh.run()["weights_digest"] == make_job(training(workers=1)).run()["weights_digest"]
