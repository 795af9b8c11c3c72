"""psd-protocol(7) is enough to write a worker: page_client.py knows nothing else."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import page_client
from harness import training, write_safetensors, write_table
from python_support import CLIENTS, ENVIRONMENT, needs_plain_library

FEATURES, ROWS, BATCH, EPOCHS, RATE = 40, 50, 16, 3, 0.05
SEED = 2**32 + 7  # Both words of the shuffle's key matter.
GENERATOR = np.random.default_rng(1)
TABLES = {kind: GENERATOR.uniform(-1, 1, (rows, FEATURES + 1))
          for kind, rows in {"train": ROWS, "validation": 11, "test": 7}.items()}
FIRST_VALUES = np.array(page_client.first_values(FEATURES + 1))


def linear_job(make_job, changes=None, **size):
    job = make_job(training({
        "model.layers": [{"units": 1}],
        "optimizer": {"name": "sgd", "learning_rate": RATE},
        "data": {"normalize": "none", **{kind: f"{kind}.csv" for kind in TABLES}},
        "train.epochs": EPOCHS, "train.batch_size": BATCH, "train.seed": SEED,
        "variables": {"rows": 0}, **(changes or {})}, **size))
    for kind, table in TABLES.items():
        write_table(job.folder / f"{kind}.csv", table)
    return job


def start_clients(job, *arguments, script=page_client.__file__, **options):
    return [job.spawn(f"client-{task}", [sys.executable, script, job.file, task, *arguments],
                      **options)
            for task in range(job.config["cluster"]["worker"])]


def inputs_and_labels(table):
    return np.column_stack([table[:, :-1], np.ones(len(table))]), table[:, -1]


def reference_values():
    """Plain SGD over the page's permutation."""
    values = FIRST_VALUES
    for epoch in range(EPOCHS):
        order = page_client.shuffled(range(ROWS), ROWS, SEED, epoch)
        for first in range(0, ROWS, BATCH):
            x, y = inputs_and_labels(TABLES["train"][order[first:first + BATCH]])
            values = values - RATE * 2 * x.T @ (x @ values - y) / len(y)
    return values


def trained_values(job):
    weights = job.weights()
    return np.append(weights["layers.0.weight"], weights["layers.0.bias"])


@pytest.mark.parametrize("shards, workers", [(1, 2), (2, 3)])
def test_the_page_client_trains_and_evaluates_like_the_reference(make_job, shards, workers):
    job = linear_job(make_job, shards=shards, workers=workers)
    result = job.finish(job.start_shards(), start_clients(job))
    assert trained_values(job) == pytest.approx(reference_values(), abs=1e-6)
    for kind in ("validation", "test"):
        x, y = inputs_and_labels(TABLES[kind])
        loss = np.mean((x @ reference_values() - y) ** 2)
        assert result[f"{kind}_loss"] == pytest.approx(loss, rel=1e-5)
        assert result[f"{kind}_rmse"] == pytest.approx(loss ** 0.5, rel=1e-5)


def test_libpsd_shuffles_as_the_page_says(make_job):
    job = linear_job(make_job, {"model.init": "init.safetensors"})
    write_safetensors(job.folder / "init.safetensors",
                      {"layers.0.weight": [FIRST_VALUES[:-1]], "layers.0.bias": FIRST_VALUES[-1:]})
    job.run()
    assert trained_values(job) == pytest.approx(reference_values(), abs=1e-6)


@needs_plain_library
def test_the_page_client_trains_embedding_tables_to_the_bytes_of_libpsd(make_job):
    """The widest rows need several messages a shard, and the fourth shard has no dense range."""
    tables = json.dumps([
        {"name": "narrow", "width": 3, "scale": 0.5, "min_count": 2, "expire_steps": 1},
        {"name": "wide", "width": 4096, "scale": 0.01}])
    changes = {"train.batch_size": ROWS, "sync.slots": 1}
    page = linear_job(make_job, changes, shards=4, workers=2)
    result = page.finish(page.start_shards(), start_clients(page, tables))
    library = linear_job(make_job, changes, workers=1)
    path = os.pathsep.join([ENVIRONMENT["PYTHONPATH"], str(Path(__file__).parent)])
    expected = library.finish(library.start_shards(), start_clients(
        library, tables, script=CLIENTS / "page_twin.py", env={**ENVIRONMENT, "PYTHONPATH": path}))

    keys = page.weights()["wide.keys"].tolist()
    assert sorted({page_client.key_of(row, 1) for row in TABLES["train"]}) == keys
    assert max(np.bincount([page_client.shard_of(key, 4) for key in keys])) > 15
    assert page.weights()["narrow.weight"].any()
    for name in ("loss", "validation_loss", "test_loss"):
        assert result[name] == expected[name]
    assert page.model() == library.model()


def test_the_page_client_adds_to_a_shared_variable_and_is_counted_done(make_job):
    job = linear_job(make_job, {"shutdown": "never"}, workers=1)
    job.start_shards()
    start_clients(job)[0].wait()
    assert job.ask("get", "rows") == ROWS * EPOCHS
    assert job.status()["done"] == 1


def test_a_client_cannot_stop_early_on_a_metric_that_it_does_not_declare(make_job):
    job = linear_job(make_job, {"model": None, "data": None,
                                "train.early_stopping": {"patience": 1, "metric": "accuracy"}})
    job.start_shards()
    job.configure({"data": {kind: f"{kind}.csv" for kind in TABLES}})  # Only the clients read it.
    assert "declares the metric rmse" in start_clients(job)[0].wait(2).log
