"""A worker that a test drives message by message, to stop it where real ones are seldom caught.

Its model has 32 weights, 16 on each of two shards. They start at 0 and their gradient is -1, so
under SCRIPTED's optimizer a weight equals the number of steps that it has seen.
"""

import contextlib
import json
import socket

import numpy as np

from harness import changed, serving
from raw_peer import RawPeer, frame, hello

SHARDS, PART = 2, 16
SCRIPTED = {"optimizer": {"name": "sgd", "learning_rate": 1},
            "train": {"epochs": 3, "batch_size": 4, "output": "model.safetensors"},
            "state.dir": "state", "timeouts": {"worker": "never", "connect": 60}}


def scripted(changes=None):
    """A job of one step an epoch."""
    return changed(serving(SCRIPTED, shards=SHARDS, workers=1), changes)


class ScriptedWorker:
    def __init__(self, shards, **rows):
        self.links = [RawPeer(shard.address()) for shard in shards]
        self.lead = self.links[0]
        declaration = {"variables": [{"name": "w", "shape": [SHARDS * PART]}],
                       "rows": {"train": 4, **rows}}
        self.lead.send(hello("worker") + frame("declare", json.dumps(declaration).encode()))
        generation = self.lead.expect("welcome")["generation"]
        for shard, link in enumerate(self.links[1:], 1):
            link.send(hello("worker", shard=shard, generation=generation))
            link.expect("welcome")
        self.lead.send(frame("ready"))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        """Closing with unread input would reset the connections, and lose the last pushes."""
        for link in self.links:
            with link, contextlib.suppress(OSError):
                link.socket.shutdown(socket.SHUT_WR)
                link.until_closed()

    def push(self, step, shards=range(SHARDS), gradient=-1.0):
        values = np.full(PART, gradient if step >= 0 else 0, "<f4").tobytes()
        for shard in shards:
            self.links[shard].send(frame("push", values, step=step, slot=0, offset=shard * PART,
                                         base=max(step, 0)))
        if 1 in shards and np.isfinite(gradient):  # In place of pulling the next values.
            self.links[1].expect("ack")

    def answer(self, slot):
        """Every validation is better than the last."""
        if slot["kind"] in ("init", "train"):
            self.push(slot["step"])
        else:
            self.lead.send(frame("score", kind=slot["kind"], step=slot["step"], slot=slot["slot"],
                                 loss=100.0 - slot["step"]))

    def work_until(self, kind, step):
        """Returns that slot, unanswered."""
        while ((slot := self.lead.expect("assign"))["kind"], slot["step"]) != (kind, step):
            self.answer(slot)
        return slot

    def outcome(self):
        message = self.lead.expect("outcome")
        return {**json.loads(message["payload"]), "status": message["status"]}
