"""Embedding tables in psd_client's NumPy client, and its reader of model files."""

import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import DEADLINE_SECONDS, ROOT, read_safetensors, serving
from python_support import needs_plain_library

from psd_client import Client, InvalidError, RefusedError, Rows, Table, Work, read_model

pytestmark = needs_plain_library

PAIRS = np.random.default_rng(1).integers(-9, 9, (50, 2)) << 59
ONES = np.ones((2, 2), np.float32)


@pytest.fixture
def start(make_job):
    def start(changes=None, *, workers=1, shards=1):
        job = make_job(serving({
            "optimizer.embeddings": {"name": "sgd", "learning_rate": 1},
            "train": {"steps": 1, "batch_size": 16, "output": "model.safetensors"},
            "timeouts.connect": DEADLINE_SECONDS, **(changes or {})},
            workers=workers, shards=shards))
        job.start_shards()
        return job
    return start


def factorise(job, task, prefetches):
    """Pulls the product of each pair's rows towards 1."""
    with Client(job.file, task) as client:
        client.declare({}, len(PAIRS), validation_rows=20, tables={"id": Table(4, scale=0.5)})
        for slot in client.slots():
            keys = PAIRS[slot.rows]
            rows = client.lookup("id", keys)
            errors = rows.prod(1).sum(1) - np.float32(1)
            if slot.work is Work.TRAIN:
                client.push_rows("id", keys, rows[:, ::-1] * errors[:, None, None] / len(keys))
            client.push(np.mean(errors**2))
            if prefetches and (following := client.forecast()):
                client.prefetch("id", PAIRS[following.rows])
        assert not client.values()
        return client.result


def test_tables_alone_give_the_same_bytes_however_they_are_trained(start):
    settings = {"train.steps": 40, "sync.slots": 2}
    calm, job = start(settings), start(settings, workers=2, shards=3)
    assert factorise(calm, 0, False)["validation_loss"] < 0.1
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda task: factorise(job, task, True), range(2)))
    assert job.model() == calm.model()
    assert job.weights()["id.keys"].tolist() == np.unique(PAIRS).tolist()


def test_keys_have_any_shape_and_any_integer_type(start):
    job = start()
    with Client(job.file, 0) as client:
        client.declare({}, 1, tables={"t": Table(2, scale=0, first_rows=Rows([-1, 7], ONES))})
        for _ in client.slots():
            assert client.lookup("t", 7).tolist() == [1, 1]
            assert client.lookup("t", []).shape == (0, 2)
            assert client.lookup("t", np.int8([[7, 7], [8, 8]]).T)[..., 0].tolist() == [[1, 0]] * 2
            client.push_rows("t", np.uint64([2**64 - 1, 8]), ONES)
            client.push_rows("t", [], ONES[:0])
            client.push_rows("t", 8, ONES[0])
            client.push(0)
    rows = read_model(job.folder / "model.safetensors").tables["t"]
    assert (rows.keys.tolist(), rows.weight[:, 0].tolist()) == ([-1, 7, 8], [0, 1, -2])


def test_a_slot_begun_afresh_forgets_its_rows(start):
    job = start()
    with Client(job.file, 0) as client:
        client.declare({}, 1, tables={"t": Table(2, scale=0)})
        next(client.slots())
        client.push_rows("t", [1, 2], ONES)
        for _ in client.slots():
            client.push_rows("t", [2, 3], ONES)
            client.push(0)
    assert job.weights()["t.keys"].tolist() == [2, 3]
    assert (job.weights()["t.weight"] == -1).all()


def test_first_rows_live_until_the_client_closes_and_must_agree(start):
    job, weight = start(), ONES.copy()
    with Client(job.file, 0) as client:
        client.declare({}, 2, tables={"t": Table(2, first_rows=Rows([1, 2], weight))})
        weight = weakref.ref(weight)
        gc.collect()
        assert weight() is not None
        next(client.slots())
    with Client(job.file, 0) as client, pytest.raises(RefusedError, match="first"):
        client.declare({}, 2, tables={"t": Table(2, first_rows=Rows([1, 3], ONES))})


def test_mistakes_in_a_slot_are_named(start):
    with Client(start().file, 0) as client:
        client.declare({}, 1, test_rows=1, tables={"t": Table(2)})
        with pytest.raises(InvalidError, match="slot"):
            client.lookup("t", [1])
        for slot in client.slots():
            for arguments, message in [
                    (("u", [1, 2], ONES), 'no embedding table "u"'),
                    (("t", [1.0, 2.0], ONES), "dtype float64; expected integers"),
                    (("t", [1, 2**64], ONES), "expected integers of up to 64 bits"),
                    (("t", [1], ONES), r"shape \(2, 2\); expected \(1, 2\)"),
                    (("t", [1, 2], ONES.astype(float)), "expected float32"),
                    *[(("t", [1, 2], ONES), "training slot")] * (slot.work is Work.TEST)]:
                with pytest.raises(InvalidError, match=message):
                    client.push_rows(*arguments)
            client.push(0)


@pytest.mark.parametrize("make, message", [
    (lambda: Table(0), "width is 0; expected a whole number from 1 to 4096"),
    (lambda: Table(2**32 + 1), "width is 4294967297"),
    (lambda: Table(2, scale=float("nan")), "scale is nan"),
    (lambda: Table(2, min_count=1.5), "min_count is 1.5"),
    (lambda: Table(2, expire_steps=0), "expire_steps is 0"),
    (lambda: Table(3, first_rows=Rows([1, 2], ONES)), "Rows of its width, 3"),
    (lambda: Rows([1, 1], ONES), "repeat or are out of order"),
    (lambda: Rows([1], ONES), "a row for each key")])
def test_a_wrong_table_is_named(make, message):
    with pytest.raises(InvalidError, match=message):
        make()


def test_a_model_file_is_mapped_and_unseen_keys_give_zeros():
    path = ROOT / "tests/golden/embeddings/init.safetensors"
    (tensors, _), model = read_safetensors(path), read_model(path)
    assert model.variables.keys() == {"bias", "user_mix", "item_mix"}
    assert model.variables["item_mix"].tolist() == tensors["item_mix"].tolist()
    keys, rows = tensors["user.keys"], model.tables["user"]
    assert rows.lookup(keys[::-1]).tolist() == tensors["user.weight"][::-1].tolist()
    assert rows.lookup([[5], [-5]]).tolist() == [[[0] * 19]] * 2
    assert not any(it.flags.owndata or it.flags.writeable for it in (rows.keys, rows.weight))
    assert Rows([1, 2], ONES).lookup([0, 2, 3])[:, 0].tolist() == [0, 1, 0]
    assert Rows([], ONES[:0]).lookup(3).tolist() == [0, 0]


def file_of(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype, shape, first, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [first, end]}


TABLE = {"t.keys": entry("I64", [2], 0, 16), "t.weight": entry("F32", [2, 1], 16, 24)}


@pytest.mark.parametrize("content, message", [
    (None, "No such file"),
    (b"", "not a safetensors file"),
    (b"user,item\n1,2\n", "not a safetensors file"),
    (file_of([]), "not a safetensors file"),
    (file_of({"__metadata__": {"psd.format": "99"}}), "format 99; use a newer"),
    (file_of(TABLE, bytes(20)), '"t.weight" is cut short'),
    (file_of({"w": entry("F32", [-1], 0, 4)}, bytes(4)), '"w" is cut short or garbled'),
    (file_of({"w": entry("F32", [1], -4, 4)}, bytes(4)), '"w" is cut short or garbled'),
    (file_of({"w": entry("C64", [1], 0, 8)}, bytes(8)), "its dtype is none of"),
    (file_of(TABLE, bytes(24)), 'in the table "t", the keys repeat')], ids=range(10))
def test_a_bad_model_file_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "bad").write_bytes(content)
    with pytest.raises(InvalidError, match=f"cannot read the model .*bad: .*{message}"):
        read_model(tmp_path / "bad")
