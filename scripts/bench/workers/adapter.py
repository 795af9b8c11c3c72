"""Trains 100,000 parameters after so many frozen layers of a million: adapter.py LAYERS."""
# mypy: disable-error-code="import"

import sys

import torch
from torch import nn

from psd_client.torch import Worker

WIDTH = 1000


def main(frozen_layers: int) -> None:
    torch.manual_seed(1)
    frozen = [nn.Linear(WIDTH, WIDTH, bias=False).requires_grad_(False)
              for _ in range(frozen_layers)]
    model = nn.Sequential(*frozen, nn.Linear(WIDTH, 100, bias=False))
    x, y = torch.randn(256, WIDTH), torch.randn(256, 100)
    with Worker(model, len(x)) as worker:
        for rows in worker.slots():
            loss = nn.functional.mse_loss(model(x[rows]), y[rows])
            loss.backward()
            worker.push(loss)


if __name__ == "__main__":
    main(int(sys.argv[1]))
