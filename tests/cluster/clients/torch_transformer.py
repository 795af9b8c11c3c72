"""The example's transformer. As a script, one worker: torch_transformer.py [PAUSE_STEP...]."""

import os
import runpy
import signal
import sys
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy

from psd_client.torch import Worker

FILE = Path(__file__).resolve().parents[3] / "config/examples/transformer.py"
EXAMPLE = runpy.run_path(str(FILE))


def build():
    torch.manual_seed(1)
    return EXAMPLE["Transformer"]()


def train(pause_steps=(), client=None):
    """Returns the batches that it had, by step and index."""
    model, dataset = build(), EXAMPLE["Windows"](torch.tensor(list(FILE.read_bytes())))
    pause_steps, batches = list(pause_steps), {}
    with Worker(model, len(dataset), client=client) as worker:
        for window, following in worker.loader(dataset, num_workers=1):
            if pause_steps and worker.slot.step >= pause_steps[0]:
                print("pausing at", pause_steps.pop(0))
                os.kill(os.getpid(), signal.SIGSTOP)
            batches[worker.slot.step, worker.slot.index] = window.clone(), following.clone()
            loss = cross_entropy(model(window), following)
            loss.backward()
            worker.push(loss)
    return batches


if __name__ == "__main__":
    train(map(int, sys.argv[1:]))
