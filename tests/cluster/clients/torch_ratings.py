"""A model with two embedding tables, admission, expiry and dropout. As a script, one worker:
torch_ratings.py [PAUSE_STEP]..."""

import os
import signal
import sys

import torch
from torch import nn

from psd_client.torch import Embedding, EmbeddingBag, Worker

GENERATOR = torch.Generator().manual_seed(1)
IDS = (torch.rand(200, 5, generator=GENERATOR)**3 * 150).long() * -(2**55 + 1)
DATASET = torch.utils.data.TensorDataset(IDS, torch.rand(200, 1, generator=GENERATOR))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.user = Embedding(5, scale=0.5, min_count=2, expire_steps=4)
        self.tags = EmbeddingBag(3, scale=0.5, padding_idx=0)
        self.top = nn.Sequential(nn.Dropout(0.2), nn.Linear(8, 1))

    def forward(self, ids):
        self.tags.prefetch(ids[:, 2:])
        users = self.user(ids[:, 0]) - self.user(ids[:, 1])
        return self.top(torch.cat([users, self.tags(ids[:, 2:])], 1))


def train(pauses):
    torch.manual_seed(1)
    model = Model()

    def loss_of(ids, targets):
        return (model(ids) - targets).square().mean()

    with Worker(model, len(DATASET), validation=(50, lambda rows: loss_of(*DATASET[rows])),
                evaluation_batch=8) as worker:
        for batch in worker.loader(DATASET, num_workers=1):
            loss = loss_of(*batch)
            if pauses and worker.slot.step >= pauses[0]:
                print(f"pausing at {pauses.pop(0)}")
                os.kill(os.getpid(), signal.SIGSTOP)
            loss.backward()
            worker.push(loss)


if __name__ == "__main__":
    train([int(step) for step in sys.argv[1:]])
