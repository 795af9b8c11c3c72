"""psd refuses look-ups and rows that break the rules of psd-protocol(7), and the job goes on."""

import json
import re

import numpy as np
import pytest

from harness import FULL, serving
from page_client import MESSAGE_BYTES, pack, shard_of
from raw_peer import RawPeer, frame, hello

SHARDS, WIDTH, UNANSWERED_MAX, SLOT_BYTES_MAX = 2, 30, 8192, 1 << 30
MOST = MESSAGE_BYTES // (8 + 4 * WIDTH)
KEYS = [[key for key in range(-9, 3 * MOST) if shard_of(key, SHARDS) == shard][:MOST + 1]
        for shard in range(SHARDS)]
JOB = {"optimizer.embeddings": {"name": "sgd", "learning_rate": 1}, "timeouts.worker": "never",
       "train": {"steps": 3, "batch_size": 1, "output": "model.safetensors"}}
DECLARATION = {"variables": [], "tables": [{"name": "t", "width": WIDTH}], "rows": {"train": 3}}


def lookup(keys, extra=b"", **fields):
    return frame("lookup", pack("q", keys) + extra,
                 **{"id": 1, "step": 1, "kind": "train", "view": "training", "table": 0, **fields})


def rows(keys, extra=b"", **fields):
    gradients = pack("f", [-1] * WIDTH * len(keys))
    return frame("rows", pack("q", keys) + gradients + extra,
                 **{"step": 1, "slot": 0, "table": 0, **fields})


def faults(own, foreign):
    """What to send to a shard that is at step 1, and a pattern for its answer."""
    yield from ((message(*arguments, **fields), text)
                for message in (lookup, rows) for arguments, fields, text in [
                    ([own], {}, f"1 to {MOST}|limit is {MESSAGE_BYTES}"),
                    ([[]], {}, f"1 to {MOST}"),
                    ([own[:1], b"odd"], {}, f"1 to {MOST}"),
                    ([own[:1]], {"table": 1}, "table 1"),
                    ([own[:1]], {"table": -1}, "table -1"),
                    ([own[:1]], {"table": 2**32}, f"table {2**32}"),
                    ([own[:1] + foreign[:1]], {}, f"key {foreign[0]} belongs"),
                    ([own[:1]], {"step": 3}, "step 3"),
                    ([own[:1]], {"step": -2}, "step -2")])
    yield lookup(own[:1], step=2) * (UNANSWERED_MAX + 1), str(UNANSWERED_MAX)
    yield rows(own[:1], slot=1), "slot 1"
    yield rows(own[:1], slot=-1), "slot -1"
    yield rows(own[:1]) + rows(own[:1], step=0), "not followed by the end"
    if FULL:
        yield rows(own[:MOST]) * (SLOT_BYTES_MAX // MESSAGE_BYTES), "1024 MiB|1 GiB"


class Worker:
    """Its steps add 1 to the rows of as many keys as fit one message to each shard."""

    def __init__(self, shards):
        self.links = [RawPeer(shard.address()) for shard in shards]
        self.links[0].send(hello("worker", instance=1)
                           + frame("declare", json.dumps(DECLARATION).encode()))
        generation = self.links[0].expect("welcome")["generation"]
        self.links[1].send(hello("worker", instance=1, shard=1, generation=generation))
        self.links[1].expect("welcome")
        self.links[0].send(frame("ready"))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for link in self.links:
            link.socket.close()

    def take_step(self, step):
        assert self.links[0].expect("assign")["step"] == step
        for link, keys in zip(self.links, KEYS):
            if step >= 0:
                link.send(lookup(keys[:MOST], step=step))
                found = np.frombuffer(link.expect("found")["payload"], "<f4")
                assert np.array_equal(found, np.full(WIDTH * MOST, step))
                link.send(rows(keys[:MOST], step=step))
            link.send(frame("push", step=step, slot=0, offset=0, base=max(step, 0)))


@pytest.mark.parametrize("shard", range(SHARDS))
def test_bad_lookups_and_rows_are_refused_and_change_nothing(make_job, shard):
    job = make_job(serving(JOB, shards=SHARDS, workers=1))
    shards = job.start_shards()
    with Worker(shards) as worker:
        for step in (-1, 0):
            worker.take_step(step)
        job.wait_step(1)

    for message, text in faults(KEYS[shard], KEYS[1 - shard]):
        with Worker(shards) as worker:
            assert worker.links[0].expect("assign")["step"] == 1
            worker.links[shard].send(rows(KEYS[shard][:2]) + message)
            error = worker.links[shard].expect("error")
            assert error["status"] == 2 and re.search(text, error["text"]), (text, error)

    with Worker(shards) as worker:
        for step in (1, 2):
            worker.take_step(step)
        assert worker.links[0].expect("outcome")["status"] == 0
    assert job.weights()["t.keys"].tolist() == sorted(KEYS[0][:MOST] + KEYS[1][:MOST])
    assert np.all(job.weights()["t.weight"] == 3)


@pytest.mark.parametrize("message", [lookup, rows])
def test_a_control_client_cannot_reach_the_rows_as_a_worker_does(make_job, message):
    job = make_job(serving(JOB, shards=SHARDS, workers=1))
    shards = job.start_shards()
    with Worker(shards) as worker, RawPeer(shards[0].address()) as control:
        worker.take_step(-1)
        control.send(hello() + message(KEYS[0][:1], step=0))
        assert control.expect("error")["status"] == 2
        for step in (0, 1):
            worker.take_step(step)
