"""Trains on a dataset that sleeps, as one that reads from afar does: sleepy.py PROCESSES."""
# mypy: disable-error-code="import"

import sys
import time

import torch
from torch import nn

from psd_client.torch import Worker

ROW_SECONDS = 0.004


class Sleepy:
    def __len__(self) -> int:
        return 1 << 16

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        time.sleep(ROW_SECONDS)
        return torch.randn(64), row % 10


def build() -> nn.Module:
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def main(processes: int) -> None:
    model, dataset = build(), Sleepy()
    with Worker(model, len(dataset)) as worker:
        for x, y in worker.loader(dataset, num_workers=processes):
            loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            worker.push(loss)


if __name__ == "__main__":
    main(int(sys.argv[1]))
