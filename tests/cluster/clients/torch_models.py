"""Models for the PyTorch tests. As a script, one worker: torch_models.py MODEL [PAUSE_STEP]."""

import os
import runpy
import signal
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from psd_client.torch import Worker

EXAMPLE = Path(__file__).resolve().parents[3] / "config/examples/convnet.py"


class Assorted(nn.Module):
    """Has one of everything: dropout, statistics, and constant, frozen and tied tensors."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.first, self.second = nn.Linear(6, 6), nn.Linear(6, 6)
        self.second.weight = self.first.weight
        self.norm, self.dropout = nn.BatchNorm1d(6), nn.Dropout(0.2)
        self.register_buffer("order", torch.randperm(6) + 1002)
        self.register_buffer("mask", torch.tensor([True] * 5 + [False]))

    def forward(self, x):
        x = self.frozen(x[:, self.order - 1002] * self.mask)
        return self.second(self.dropout(self.norm(self.first(x).tanh())))


def build(name):
    """The model, its features and its labels."""
    torch.manual_seed(1)
    if name == "assorted":
        return Assorted(), torch.randn(64, 6), torch.randint(6, (64,))
    convnet = runpy.run_path(str(EXAMPLE))
    x, y = convnet["load"]("t10k")
    return convnet["build"](), x[:640] / 255, y[:640]


def build_exact(name):
    """As build(), with the same numbers from every PyTorch, and no dropout."""
    def numbers(*shape):
        return (torch.arange(torch.Size(shape).numel()).view(shape) * 7 % 31 - 15) / 16

    model = nn.Linear(6, 6) if name == "plain" else Assorted()
    for parameter in model.parameters():
        parameter.data = numbers(*parameter.shape)
    if name == "assorted":
        model.dropout.p, model.order = 0, torch.arange(6) + 1002
    return model, numbers(64, 6), torch.arange(64) % 6


def train(model, x, y, pause_step=None, **options):
    with Worker(model, rows=len(x), **options) as worker:
        for rows in worker.slots():
            if pause_step is not None and worker.slot.step >= pause_step:
                pause_step = None
                print("pausing")
                os.kill(os.getpid(), signal.SIGSTOP)
            loss = cross_entropy(model(x[rows]), y[rows])
            loss.backward()
            worker.push(loss)
    return worker.result


if __name__ == "__main__":
    train(*build(sys.argv[1]), *map(int, sys.argv[2:]))
