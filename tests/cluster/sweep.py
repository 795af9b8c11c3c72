"""Small real jobs of odd shapes. `make sweep` runs them under ASan and UBSan.

Each seed makes one job, and runs it on two clusters of different shapes. To repeat one:
make sweep SEED=N JOBS=1
"""

import math
import os
import random

import numpy as np
import pytest

from harness import changed, read_safetensors, synthetic_rows, training

FIRST_SEED = int(os.environ.get("SWEEP_SEED") or 1)
JOBS = int(os.environ.get("SWEEP_JOBS") or 40)
FIGURES = ("state", "steps", "epochs", "loss", "validation_loss", "test_loss", "best_epoch",
           "weights_digest")
OPTIMIZERS = [{"name": "sgd", "momentum": 0.5}, {"name": "adam"}, {"name": "rmsprop"},
              {"name": "adagrad"}]


class Shape:
    """A job, as far as it decides the result."""

    def __init__(self, seed):
        generator = self.generator = random.Random(seed)
        choose, chance = generator.choice, lambda share: generator.random() < share
        self.workers, self.split = choose([1, 2, 3, 4]), chance(0.6)
        self.tables = {}
        self.rows = self.add_set("train", self.split, [0, 1, 2, 7, 40, 300])
        self.batch = choose([1, 3, 16, 128, self.rows, self.rows + 1, 5000])
        self.batch = max(self.batch, self.rows // 20)  # Keeps an epoch short.
        self.epochs = choose([1, 2, 6])
        self.steps = choose([None, None, 1, 7])
        self.slots = self.workers if self.split else choose([1, 2, 5, 64])
        data = {"train": self.path("train", self.split)}
        for name in ("validation", "test"):
            if chance(0.6):
                split = self.split and chance(0.5)
                self.add_set(name, split, [0, 1, 3, 300])
                data[name] = self.path(name, split)
        self.stops_early = "validation" in data and chance(0.7)
        hidden = choose([[], [{"units": 3, "activation": "tanh"}],
                         [{"units": 40, "activation": "relu", "dropout": 0.25}]])
        self.changes = {
            "data": data, "sync.slots": self.slots, "model.layers": [*hidden, {"units": 1}],
            "optimizer": {**choose(OPTIMIZERS), "learning_rate": choose([0.001, 0.02])},
            "cluster.compression": "bf16" if chance(0.2) else None,
            "train.epochs": self.epochs, "train.steps": self.steps, "train.seed": seed,
            "train.batch_size": self.batch, "train.shuffle": chance(0.5),
            "train.early_stopping": {"patience": 1} if self.stops_early else None}

    @staticmethod
    def path(name, split):
        return f"{name}-{{task}}.csv" if split else f"{name}.csv"

    def add_set(self, name, split, sizes):
        parts = [self.generator.choice(sizes) for _ in range(self.workers if split else 1)]
        if sum(parts) < 2:
            parts[-1] += 2
        for task, count in enumerate(parts):
            self.tables[self.path(name, split).format(task=task)] = synthetic_rows(
                count, self.generator.random())
        return sum(parts)

    def planned_steps(self):
        steps = self.epochs * math.ceil(self.rows / self.batch)
        return min(steps, self.steps or steps)

    def run(self, make_job, shards, workers, changes):
        job = make_job(changed(training(self.changes, shards=shards, workers=workers), changes))
        for name, rows in self.tables.items():
            lines = ["a,b,c,d,e,y", *(",".join(f"{value:.6f}" for value in row) for row in rows)]
            (job.folder / name).write_text("\n".join(lines) + "\n")
        shards, workers = job.start()
        job.finish(shards, workers, seconds=30)
        results = [[worker.result()[figure] for figure in FIGURES] for worker in workers]
        assert results == results[:1] * len(workers)
        return job, workers[0].result()


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + JOBS))
def test_a_job_of_odd_shape(make_job, seed):
    shape = Shape(seed)
    print(shape.changes, {name: len(rows) for name, rows in shape.tables.items()})
    shards, other_shards = shape.generator.sample([1, 2, 3], 2)
    job, result = shape.run(make_job, shards, shape.workers, {"state.dir": "state"})

    if result["state"] == "early_stopped":
        assert shape.stops_early and result["epochs"] == result["best_epoch"] + 1
        assert result["steps"] <= shape.planned_steps()
    else:
        assert (result["state"], result["steps"]) == ("finished", shape.planned_steps())
    assert math.isfinite(result["loss"])
    assert result["cluster"]["recoveries"] == 0

    job.psctl("export", "--offline", "exported.safetensors").wait()
    assert (job.folder / "exported.safetensors").read_bytes() == job.model()

    other_workers = shape.workers if shape.split else shape.generator.choice([1, 2, 3])
    other, other_result = shape.run(make_job, other_shards, other_workers,
                                    {"cluster.transport": "tcp"})
    assert [other_result[figure] for figure in FIGURES] == [result[figure] for figure in FIGURES]
    assert other.model() == job.model()
    weights, _ = read_safetensors(job.folder / "model.safetensors")
    assert all(np.isfinite(tensor).all() for tensor in weights.values())


def test_the_usual_seeds_cover_every_oddity():
    shapes = [Shape(seed) for seed in range(1, 41)]

    def parts(shape):
        return [len(rows) for name, rows in shape.tables.items() if name.startswith("train-")]

    for oddity in [lambda shape: 0 in parts(shape),
                   lambda shape: any(0 < 5 * part < parts(shape)[0] for part in parts(shape)),
                   lambda shape: shape.batch > shape.rows,
                   lambda shape: shape.slots > shape.rows,
                   lambda shape: shape.stops_early and shape.planned_steps() > 2]:
        assert len({shape.changes["train.shuffle"] for shape in shapes if oddity(shape)}) == 2
