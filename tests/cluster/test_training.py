"""Split data, schedules, early stopping and the history, against references in NumPy."""

import csv
import math
import random

import numpy as np
import pytest

from harness import synthetic_rows, training, write_safetensors, write_table

PARTS = [10, 10, 11, 150]
ROWS = sum(PARTS)


def linear_job(make_job, rows, changes, **size):
    """Plain gradient descent on a linear model that starts from zero."""
    job = make_job(training({
        "model": {"layers": [{"units": 1}], "loss": "mse", "init": "zero.safetensors"},
        "optimizer": {"name": "sgd", "learning_rate": 0.1},
        "data.normalize": "none", "train.shuffle": False, **changes}, **size))
    write_table(job.folder / "data.csv", rows)
    write_safetensors(job.folder / "zero.safetensors",
                      {"layers.0.weight": np.zeros((1, len(rows[0]) - 1)), "layers.0.bias": [0]})
    return job


def split_job(make_job, rows, changes, shards=1):
    job = linear_job(make_job, rows, {"data.train": "part-{task}.csv", **changes},
                     shards=shards, workers=len(PARTS))
    for task, part in enumerate(by_part(np.array(rows))):
        write_table(job.folder / f"part-{task}.csv", part)
    return job


def by_part(array):
    return np.split(array, np.cumsum(PARTS)[:-1])


def weights_and_bias(job):
    weights = job.weights()
    return np.append(weights["layers.0.weight"], weights["layers.0.bias"])


def descend(rows, batch_size, rates):
    """Returns the weights and bias after a step at each rate, and each step's squared errors."""
    table = np.array(rows)
    x, y = np.column_stack([table[:, :-1], np.ones(len(rows))]), table[:, -1]
    values, squares = np.zeros(x.shape[1]), []
    for step, rate in enumerate(rates):
        first = step % math.ceil(len(rows) / batch_size) * batch_size
        batch = slice(first, first + batch_size)
        errors = x[batch] @ values - y[batch]
        values -= rate * 2 * errors @ x[batch] / len(errors)
        squares.append(errors**2)
    return values, squares


def row_shares(make_job, steps, shuffle):
    """For each row, the sum over its uses of 1 / (the rows in that batch).

    Each row has a weight to itself and the label 1. At a tiny rate the predictions stay at 0, so
    each use adds 2 * rate / (the rows in the batch) to that weight.
    """
    rate = 1e-7
    rows = np.column_stack([np.eye(ROWS), np.ones(ROWS)])
    job = split_job(make_job, rows, {"optimizer.learning_rate": rate, "train.batch_size": 32,
                                     "train.steps": steps, "train.shuffle": shuffle})
    job.run()
    return weights_and_bias(job)[:-1] / (2 * rate)


@pytest.mark.parametrize("shuffle", [False, True])
def test_unequal_parts_use_every_row_once_an_epoch(make_job, shuffle):
    one, two = (row_shares(make_job, 6 * epochs, shuffle) for epochs in (1, 2))
    for epoch in (one, two - one):
        np.testing.assert_allclose(np.sort(epoch), [1 / 32] * 160 + [1 / 21] * 21, rtol=1e-3)
    assert np.allclose(one, two - one, rtol=1e-3) != shuffle


def test_a_step_takes_from_each_part_in_proportion(make_job):
    used = [np.count_nonzero(part) for part in by_part(row_shares(make_job, 3, True))]
    assert sum(used) == 3 * 32
    np.testing.assert_allclose(used, np.array(PARTS) * 3 * 32 / ROWS, atol=1.5)


@pytest.mark.parametrize("shards", [1, 2])
def test_unequal_parts_are_weighted_by_their_rows(make_job, shards):
    rows = synthetic_rows(ROWS)
    job = split_job(make_job, rows, {"train.batch_size": ROWS, "train.epochs": 10}, shards)
    job.run()
    np.testing.assert_allclose(weights_and_bias(job), descend(rows, ROWS, [0.1] * 10)[0], atol=1e-6)


def test_a_batch_smaller_than_the_number_of_parts(make_job):
    job = split_job(make_job, synthetic_rows(ROWS), {"train.batch_size": 1, "train.epochs": 2})
    assert job.run()["cluster"]["slots"] == [2 * rows for rows in PARTS]


def cosine(step, steps):
    return (1 + math.cos(math.pi * step / steps)) / 2


# Each with its factor on the rate, over 5 epochs of 4 steps.
SCHEDULES = {
    "constant": ({}, lambda step: 1),
    "warm-up": ({"warmup_steps": 6}, lambda step: min(1, (step + 1) / 6)),
    "cosine": ({"schedule": "cosine"}, lambda step: cosine(step, 20)),
    "warm-up-cosine": ({"schedule": "cosine", "warmup_steps": 6},
                       lambda step: (step + 1) / 6 if step < 6 else cosine(step - 6, 14)),
    "step": ({"schedule": "step", "step_epochs": 2, "gamma": 0.5}, lambda step: 0.5**(step // 8)),
}


@pytest.mark.parametrize("settings, factor", SCHEDULES.values(), ids=SCHEDULES)
def test_a_schedule_and_its_history(make_job, settings, factor):
    rows, rates = synthetic_rows(), [0.1 * factor(step) for step in range(20)]
    job = linear_job(make_job, rows, {"optimizer": {"name": "sgd", "lr": 0.1, **settings},
                                      "train.history": "history.csv"}, shards=2, workers=3)
    job.run()
    values, squares = descend(rows, 16, rates)
    np.testing.assert_allclose(weights_and_bias(job), values, atol=1e-6)

    history = read_history(job)
    assert history["epoch"] == [1, 2, 3, 4, 5]
    assert history["step"] == [4, 8, 12, 16, 20]
    assert history["learning_rate"] == pytest.approx(rates[3::4], rel=1e-5)
    losses = np.concatenate(squares).reshape(5, len(rows)).mean(axis=1)
    assert history["loss"] == pytest.approx(losses, rel=1e-5)
    assert history["validation_loss"] == [None] * 5


def read_history(job):
    with (job.folder / "history.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    return {name: [float(row[name]) if row[name] else None for row in rows] for name in rows[0]}


def test_the_history_has_each_epochs_validation_and_an_unfinished_last(make_job):
    rows, held_out = synthetic_rows(), np.array(synthetic_rows(25, seed=2))
    job = linear_job(make_job, rows, {"data.validation": "held-out.csv", "train.steps": 10,
                                      "train.history": "history.csv"})
    write_table(job.folder / "held-out.csv", held_out)
    result, history = job.run(), read_history(job)
    assert history["step"] == [4, 8, 10]
    for index, step in enumerate([4, 8, 10]):
        values, _ = descend(rows, 16, [0.1] * step)
        loss = np.mean((held_out[:, :-1] @ values[:-1] + values[-1] - held_out[:, -1])**2)
        assert history["validation_loss"][index] == pytest.approx(loss, rel=1e-5)
        assert history["validation_rmse"][index] == pytest.approx(math.sqrt(loss), rel=1e-5)
    assert result["validation_loss"] == pytest.approx(history["validation_loss"][-1], rel=1e-5)
    assert "<svg" in (job.folder / "history.svg").read_text()


def overfitting_job(make_job, changes, **size):
    """Its labels are so noisy that the validation loss soon rises again."""
    job = make_job(training({"data.validation": "held-out.csv", "data.test": "held-out.csv",
                             "train.history": "history.csv", **changes}, **size))
    noise = random.Random(1)
    write_table(job.folder / "data.csv",
                [[*row[:-1], row[-1] + noise.gauss(0, 1)] for row in synthetic_rows()])
    write_table(job.folder / "held-out.csv", synthetic_rows(seed=2))
    return job


@pytest.mark.parametrize("shards", [1, 3])
def test_early_stopping_keeps_the_best_weights(make_job, shards):
    job = overfitting_job(make_job, {"train.epochs": 500, "train.early_stopping.patience": 3},
                          shards=shards)
    result, losses = job.run(), read_history(job)["validation_loss"]
    best = 1 + losses.index(min(losses))
    assert best > 1
    assert (result["state"], result["best_epoch"]) == ("early_stopped", best)
    assert result["epochs"] == len(losses) == best + 3

    shorter = overfitting_job(make_job, {"train.epochs": best})
    expected = shorter.run()
    for figure in ("weights_digest", "validation_loss", "test_loss"):
        assert result[figure] == expected[figure]
    assert job.model() == shorter.model()

    cut_short = overfitting_job(
        make_job, {"train.epochs": best + 1, "train.early_stopping.patience": 3}, shards=shards)
    assert cut_short.run()["state"] == "finished"
    assert cut_short.model() == shorter.model()
