"""Trains on a dataset that draws from every global generator. As a script, one worker:
torch_loading.py PAUSE_STEP."""

import multiprocessing
import os
import random
import signal
import sys

import numpy as np
import torch
from torch import nn

from psd_client.torch import Worker


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 70

    def __getitem__(self, row):
        return torch.tensor([row / 70, torch.rand(()), random.random(), np.random.rand()]).float()


def build():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))


def train(pause_step=None, client=None, **options):
    model = build()
    with Worker(model, 70, validation=(5, lambda rows: 1.0), client=client) as worker:
        for batch in worker.loader(Noisy(), **options):
            if pause_step is not None and worker.slot.step >= pause_step:
                pause_step = None
                print("pausing with", *(child.pid for child in multiprocessing.active_children()))
                os.kill(os.getpid(), signal.SIGSTOP)
            loss = (model(batch) - random.random() - np.random.rand()).square().mean()
            loss.backward()
            worker.push(loss)
    return worker.result


if __name__ == "__main__":
    train(int(sys.argv[1]), num_workers=2)
