"""Embedding tables end at PyTorch's rows, from tests/golden/embeddings, and admit and expire keys
as a plain model of those rules does."""

import collections
import json

import numpy as np
import pytest

from harness import DEADLINE_SECONDS, ROOT, read_safetensors, serving
from python_support import needs_plain_library

from psd_client import Client, Rows, Table, Work, read_model

pytestmark = needs_plain_library

GOLDEN = ROOT / "tests/golden/embeddings"
CASES = json.loads((GOLDEN / "cases.json").read_text())
DATA = np.loadtxt(GOLDEN / "data.csv", [("user", "i8"), ("item", "i8"), ("y", "f4")],
                  delimiter=",", skiprows=1)
TOLERANCE = 1e-5


def start(make_job, optimizer, train, shards=1):
    job = make_job(serving({"optimizer": optimizer, "sync.slots": 3,
                            "train": {**train, "shuffle": False, "output": "model.safetensors"},
                            "timeouts.connect": DEADLINE_SECONDS}, workers=1, shards=shards))
    job.start_shards()
    return job


def shard_of(key, shards):
    """As table_shard_of in common/job/tables.h."""
    bits = key % 2**64
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb % 2**64
    return ((bits ^ bits >> 31) >> 32) * shards >> 32


def answer(client, slot):
    batch, names = DATA[slot.rows], ("user", "item")
    rows = {name: client.lookup(name, batch[name]) for name in names}
    mixed = {name: rows[name] @ slot.values[f"{name}_mix"] for name in names}
    errors = mixed["user"] * mixed["item"] + slot.values["bias"] - batch["y"]
    slopes = errors * np.float32(2 / len(errors))
    slot.gradients["bias"] += slopes.sum()
    for name, other in names, names[::-1]:
        slope = slopes * mixed[other]
        slot.gradients[f"{name}_mix"] = slope @ rows[name]
        client.push_rows(name, batch[name], np.outer(slope, slot.values[f"{name}_mix"]))
    client.push(np.mean(errors**2))


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("case", CASES)
def test_rows_match_pytorch(make_job, case, shards):
    job = start(make_job, CASES[case], {"epochs": 3, "batch_size": 14}, shards)
    first, batches = read_model(GOLDEN / "init.safetensors"), {}
    with Client(job.file, 0) as client:
        client.declare(first.variables, len(DATA), tables={
            name: Table(rows.width, first_rows=rows) for name, rows in first.tables.items()})
        for slot in client.slots():
            batches[slot.step, slot.index] = DATA[slot.rows]
            answer(client, slot)

    (expected, _), model = read_safetensors(GOLDEN / f"{case}.safetensors"), job.weights()
    assert model.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (model[name].shape, model[name].dtype) == (tensor.shape, tensor.dtype)
        if name.endswith(".keys"):
            assert model[name].tolist() == tensor.tolist()
        else:
            np.testing.assert_allclose(model[name], tensor, rtol=0, atol=TOLERANCE, err_msg=name)

    assert any(len(set(batch["user"])) < len(batch) for batch in batches.values())
    assert set(batches[0, 0]["user"]) & set(batches[0, 1]["user"])
    reached = [{shard_of(key, shards) for key in batch["user"].tolist() + batch["item"].tolist()}
               for batch in batches.values()]
    assert len(set.union(*reached)) == shards
    assert shards == 1 or min(map(len, reached)) < shards


class PlainTable:
    """Adagrad over a dict, which forgets a key as soon as it expires."""

    def __init__(self, table, first_values, rate):
        self.table, self.first_values, self.rate = table, first_values, rate
        self.rows = dict(zip(table.first_rows.keys.tolist(), table.first_rows.weight))
        self.idle_steps = dict.fromkeys(self.rows, 0)
        self.counts, self.sums = collections.Counter(), collections.Counter()
        self.events = collections.Counter()

    def read(self, key, is_training):
        if key in self.rows:
            return self.rows[key]
        is_due = is_training and self.counts[key] + 1 == self.table.min_count
        return self.first_values[key] * is_due

    def close_step(self, gradients):
        self.idle_steps = {key: steps + 1 for key, steps in self.idle_steps.items()}
        for key, gradient in gradients.items():
            self.idle_steps[key] = 0
            self.counts[key] += 1
            if key not in self.rows and self.counts[key] == self.table.min_count:
                self.rows[key] = self.first_values[key]
                self.events["admitted"] += 1
            if key in self.rows:
                self.sums[key] += gradient**2
                self.rows[key] = self.rows[key] - self.rate * gradient / np.sqrt(self.sums[key])
        for key, steps in self.idle_steps.items():
            if steps == self.table.expire_steps:
                self.events["lost count" if self.rows.pop(key, None) is None else "lost row"] += 1
                del self.counts[key], self.sums[key]


@pytest.mark.parametrize("min_count, expire_steps, shards, events", [
    (3, 4, 1, {"admitted", "lost count", "lost row"}),
    (2, 1, 3, {"admitted", "lost count", "lost row"}),
    (1, 3, 2, {"admitted", "lost row"}),
    (4, None, 3, {"admitted"})])
def test_admission_and_expiry_follow_the_rules(make_job, min_count, expire_steps, shards, events):
    """Every slot reads every key, and pushes only a few."""
    keys, optimizer = np.arange(40), {"embeddings": {"learning_rate": 0.1}}
    train = {"epochs": 6, "batch_size": 12}
    with Client(start(make_job, optimizer, train).file, 0) as client:
        client.declare({}, 60, tables={"t": Table(3, scale=0.5)})
        next(client.slots())
        first_values = client.lookup("t", keys)
    assert 0.4 < np.abs(first_values).max() <= 0.5 and first_values.all()

    table = Table(3, 0.5, min_count, expire_steps, Rows([0, 20, 39], np.ones((3, 3), np.float32)))
    plain, random = PlainTable(table, first_values, 0.1), np.random.default_rng(1)
    job, gradients = start(make_job, optimizer, train, shards), collections.defaultdict(float)
    with Client(job.file, 0) as client:
        client.declare({}, 60, validation_rows=1, tables={"t": table})
        for slot in client.slots():
            expected = [plain.read(key, slot.work is Work.TRAIN) for key in keys]
            np.testing.assert_allclose(client.lookup("t", keys), expected, rtol=0, atol=TOLERANCE,
                                       err_msg=f"{slot.work} at step {slot.step}")
            if slot.work is Work.TRAIN:
                pushed = (random.random(4)**2 * len(keys)).astype(int)
                rows = random.normal(size=(4, 3)).astype(np.float32)
                client.push_rows("t", pushed, rows)
                for key, row in zip(pushed, rows):
                    gradients[key] += row.astype(float) / 3
                if slot.index == 2:
                    plain.close_step(gradients)
                    gradients.clear()
            client.push(0)

    model = job.weights()
    assert model["t.keys"].tolist() == sorted(plain.rows) != []
    np.testing.assert_allclose(model["t.weight"], [plain.rows[key] for key in model["t.keys"]],
                               rtol=0, atol=TOLERANCE)
    assert plain.events.keys() == events
