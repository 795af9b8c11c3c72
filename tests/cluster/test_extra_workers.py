"""Extra workers come and go, and a job resumes with other workers; neither changes its bytes."""

import json

import pytest

from harness import ENDLESS, changed, synthetic_rows, training, write_table
from python_support import needs_plain_library, python
from raw_peer import RawPeer, frame, hello

ELASTIC = {"cluster.max_workers": 5, "sync.slots": 16, "train.batch_size": 25}


def wait_for_slots(job, tasks):
    """Waits until each of those workers has done more than it has now."""
    def counts(status):
        return [next((it["slots"] for it in status["workers"] if it["task"] == task), 0)
                for task in tasks]
    before = counts(job.status())
    return job.wait_status(lambda status: all(a > b for a, b in zip(counts(status), before)))


@pytest.mark.parametrize("compression, policy", [("none", "abort"), ("bf16", "wait")])
def test_from_1_to_5_to_2_workers_gives_a_lone_workers_bytes(make_job, compression, policy):
    """Uneven slots, and in an epoch's last step empty ones."""
    config = training({**ELASTIC, "cluster.compression": compression,
                       "sync.on_worker_loss": policy}, shards=2, workers=1)
    job = make_job(changed(config, ENDLESS))
    shards, workers = job.start()
    wait_for_slots(job, [0])
    extras = [job.worker("auto", changes={"cluster.transport": transport})
              for transport in ["auto", "tcp"] * 2]
    status = wait_for_slots(job, range(5))
    assert [it["extra"] for it in status["workers"]] == [False] + [True] * 4
    assert "0 of 1 workers" in job.psctl("status").wait().out
    assert "every place for an extra worker is taken" in job.worker("auto").error(4)

    extras[0].kill()
    extras[1].kill()
    extras[2].signal(15)
    status = job.wait_status(lambda it: sum(w["state"] == "absent" for w in it["workers"]) == 3)
    left = [it["task"] for it in status["workers"] if it["state"] != "absent"]
    wait_for_slots(job, left)
    job.ask("stop")
    result = job.finish(shards, workers + extras[3:])
    assert extras[3].result()["task"] == left[1]
    assert "never said" not in shards[0].log

    alone = make_job(changed(config, {**ENDLESS, "train.steps": result["steps"]}))
    assert alone.run()["weights_digest"] == result["weights_digest"]
    assert alone.model() == job.model()


def test_extras_neither_start_a_job_nor_hold_up_its_end(make_job):
    job = make_job(training({**ELASTIC, "timeouts.worker": "never"}, workers=1))
    shards = job.start_shards()
    frozen = job.worker(4, changes={"timeouts.connect": 10})
    early = job.worker(None, env={"PSD_TASK": "auto"})
    job.wait_status(lambda it: [w["state"] for w in it["workers"]].count("joining") == 2)
    frozen.freeze()
    status = job.status()
    assert (status["step"], status["waiting_for"]) == (0, ["worker 0"])
    result = job.finish(shards, [job.worker(0), early])
    frozen.thaw()
    assert (early.result()["task"], early.result()["steps"]) == (1, result["steps"])
    assert frozen.result()["task"] == 4


def test_an_extra_that_comes_after_the_end_exits_cleanly(make_job):
    job = make_job(training({**ELASTIC, "shutdown": "never"}, workers=1))
    shards, workers = job.start()
    digest = job.finish([], workers)["weights_digest"]
    assert job.worker("auto").result()["weights_digest"] == digest
    job.ask("stop")
    shards[0].wait()
    late = job.worker("auto", changes={"timeouts.connect": 0.2})
    assert late.result()["state"] == "unneeded"
    assert "there is no job for an extra worker" in late.log


def test_an_extra_that_took_part_does_not_call_a_lost_job_unneeded(make_job):
    job = make_job(training({**ELASTIC, **ENDLESS}, workers=1))
    shards, _ = job.start()
    extra = job.worker("auto")
    wait_for_slots(job, [1])
    shards[0].kill()
    assert extra.result(1)["state"] == "failed"


@needs_plain_library
def test_a_python_extra_learns_its_index(make_job):
    job = make_job(training({**ELASTIC, "model": None, "data": None}, workers=1))
    script = """if True:
        import numpy, psd_client
        with psd_client.Client(%s) as client:
            client.declare({"w": numpy.zeros(3, "f")}, rows=50)
            for slot in client.slots():
                client.push(1.0)
            print(client.task, client.extra, client.result["steps"])"""
    shards = job.start_shards()
    extra = python(job, "-c", script % "task='auto'")
    job.wait_status(lambda status: len(status["workers"]) == 2)
    assert python(job, "-c", script % "").wait().out == "0 False 10\n"
    assert extra.wait().out == "1 True 10\n"
    shards[0].wait()


@pytest.mark.parametrize("changes, lack", [
    ({}, "1 slot"), ({"sync.slots": 16, "train.batch_size": 1}, "1 row")], ids=["slots", "rows"])
def test_too_few_slots_are_pointed_out(make_job, changes, lack):
    job = make_job(training({"cluster.max_workers": 3, **ENDLESS, **changes}, workers=1))
    warning = f"a step has {lack} for up to 3 workers"
    assert warning in job.psd(0, "--check").wait().log
    shards, _ = job.start()
    shards[0].wait_log(warning)
    job.wait_step(1)
    job.worker("auto").wait_log(f"a step has {lack} for 2 workers, so some stand idle")


def test_an_extra_is_told_when_the_data_has_too_few_rows(make_job):
    job = make_job(training({"cluster.max_workers": 3, "sync.slots": 16, **ENDLESS}))
    write_table(job.folder / "data.csv", synthetic_rows(2))
    job.start()
    job.wait_step(1)
    job.worker("auto").wait_log("a step has 2 rows for 3 workers")


@pytest.mark.parametrize("changes, complaint", [
    ({"sync.mode": "async"}, "needs sync.mode sync"),
    ({"sync.backup_workers": 1}, "without backup workers"),
    ({"data.train": "part-{task}.csv"}, "leaves no rows for extra workers"),
    ({"cluster.max_workers": 1}, "expected at least cluster.worker"),
], ids=["async", "backups", "split", "too low"])
def test_jobs_that_can_have_no_extras(make_job, changes, complaint):
    job = make_job(training({"cluster.max_workers": 3, **changes}))
    assert complaint in job.psd(0, "--check").error(2)


def test_a_declaration_of_split_data_is_refused(make_job):
    shard, = make_job(training({"cluster.max_workers": 3})).start_shards()
    declaration = {"variables": [{"name": "w", "shape": [2]}], "rows": {"train": [4, 4]}}
    with RawPeer(shard.address()) as peer:
        peer.send(hello("worker") + frame("declare", json.dumps(declaration).encode()))
        assert "leaves no rows for extra workers" in peer.expect("error")["text"]


def test_auto_needs_a_place_and_a_worker(make_job):
    job = make_job(training())
    assert "only a worker" in job.psd("auto").error(2)
    job.start_shards()
    assert "takes no extra workers" in job.worker("auto").error(4)
    split = make_job(training({"data.train": "part-{task}.csv"}))
    assert "leaves no rows for an extra worker" in split.worker("auto").error(2)


@pytest.mark.parametrize("before, after", [(4, 1), (2, 3)])
def test_a_job_resumed_with_other_workers_keeps_its_slots(make_job, before, after):
    config = training({"state.dir": "state", "data.validation_split": 0.2}, shards=2,
                      workers=before)
    whole = make_job(config)
    whole.run()
    job = make_job(changed(config, {"train.epochs": 2}))
    job.run()
    job.configure({"cluster.worker": after})
    assert job.run()["epochs"] == 2
    job.configure({"train.epochs": 5})
    assert job.run()["resumed_from"] == 6
    assert job.model() == whole.model()

    job.configure({"sync.slots": after})
    assert f"sync.slots is {after}, but the stored state has {before}" in job.psd().error(4)
    job.configure({"sync.slots": before})
    assert job.run()["epochs"] == 5


def test_a_worker_that_goes_by_its_own_slots_is_refused_by_a_job_that_keeps_others(make_job):
    """A released worker is one, and so is one that alone has the key set."""
    job = make_job(training({"state.dir": "state", "train.epochs": 1}))
    job.run()
    job.configure({"cluster.worker": 1, "train.epochs": 2})
    shards = job.start_shards()
    refused = job.worker(changes={"sync.slots": 1})
    assert "sync.slots is 1 for worker 0, but the stored state has 2" in refused.error(4)
    job.finish(shards, [job.worker()])
