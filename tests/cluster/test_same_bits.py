"""The model's bytes depend on the job alone."""

import numpy as np
import pytest

from harness import BUILD, changed, training

# Dropout, shuffling, a schedule and a short last batch all take part, over several chunks a shard.
JOB = {
    "sync.slots": 4,
    "model.layers": [{"units": 500, "activation": "relu", "dropout": 0.2},
                     {"units": 501, "activation": "tanh"}, {"units": 1}],
    "optimizer": {"learning_rate": 0.001, "schedule": "cosine", "warmup_steps": 3},
    "data.validation_split": 0.1,
    "train.epochs": 3,
}
BF16 = {"cluster.compression": "bf16"}


def trained(make_job, changes=None, **size):
    job = make_job(changed(training(JOB, **size), changes))
    job.result = job.run()
    return job


def outcome(job):
    figures = ("steps", "loss", "validation_loss", "validation_rmse", "weights_digest")
    return [job.result[figure] for figure in figures], job.model()


@pytest.fixture(scope="module")
def plain(make_module_job):
    return trained(make_module_job, shards=1, workers=1)


@pytest.fixture(scope="module")
def compressed(make_module_job):
    return trained(make_module_job, BF16, shards=1, workers=1)


@pytest.mark.parametrize("shards", [1, 2, 3])
@pytest.mark.parametrize("workers", [1, 2, 4])
def test_any_number_of_workers_and_shards(make_job, plain, workers, shards):
    assert outcome(trained(make_job, shards=shards, workers=workers)) == outcome(plain)


@pytest.mark.parametrize("transports, seen", [
    (["auto", "auto"], ["shm", "shm"]),
    (["tcp", "tcp"], ["tcp", "tcp"]),
    (["tcp", "auto"], ["tcp", "shm"]),
])
def test_any_transport(make_job, plain, transports, seen):
    job = make_job(training({**JOB, "sync.min_workers": 2}, shards=2))
    shards = job.start_shards()
    workers = [job.worker(task, changes={"cluster.transport": transport})
               for task, transport in enumerate(transports)]
    job.result = job.finish(shards, workers)
    for task, transport in enumerate(seen):
        name = {"shm": "shared memory", "tcp": "TCP"}[transport]
        assert f"worker {task} joined over {name}" in shards[0].log
    assert outcome(job) == outcome(plain)


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_with_a_key(make_job, plain, transport):
    job = make_job(training(
        {**JOB, "security.key_file": "job.key", "cluster.transport": transport}, shards=2))
    job.spawn("keygen", [BUILD / "psctl", "keygen", "job.key"]).wait()
    job.result = job.run()
    assert outcome(job) == outcome(plain)


@pytest.mark.parametrize("transport, shards, workers",
                         [("auto", 1, 1), ("auto", 3, 2), ("tcp", 2, 4)])
def test_bf16_from_run_to_run(make_job, compressed, transport, shards, workers):
    changes = {**BF16, "cluster.transport": transport}
    job = trained(make_job, changes, shards=shards, workers=workers)
    assert outcome(job) == outcome(compressed)


@pytest.mark.parametrize("compression", [{}, BF16], ids=["float32", "bf16"])
def test_clipping_and_groups_on_one_shard_and_on_three(make_job, compression):
    changes = {**compression, "optimizer.clip_norm": 0.5, "train.drop_last": True,
               "optimizer.groups": [{"match": "*.bias", "learning_rate": 0.01}]}
    alone = trained(make_job, changes, shards=1, workers=1)
    spread = trained(make_job, {**changes, "cluster.transport": "tcp"}, shards=3, workers=2)
    unclipped = trained(make_job, {**changes, "optimizer.clip_norm": None}, workers=1)
    assert outcome(alone) == outcome(spread)
    assert alone.result["steps"] == 9 and alone.model() != unclipped.model()


def test_a_norm_that_is_never_reached_changes_no_bit(make_job, plain):
    assert outcome(trained(make_job, {"optimizer.clip_norm": 1e9}, shards=2)) == outcome(plain)


def test_bf16_rounds_what_travels_but_not_the_model(plain, compressed):
    assert compressed.result["weights_digest"] != plain.result["weights_digest"]
    assert compressed.result["loss"] == pytest.approx(plain.result["loss"], rel=0.05)
    low_halves = compressed.weights()["layers.1.weight"].view(np.uint32) & 0xFFFF
    assert np.mean(low_halves != 0) > 0.99


@pytest.mark.parametrize("changes", [{"train.seed": 2}, {"train.shuffle": False}], ids=str)
def test_another_job_gives_other_weights(make_job, plain, changes):
    job = trained(make_job, changes, workers=1)
    assert job.result["weights_digest"] != plain.result["weights_digest"]
