# mypy: disable-error-code="import"
"""Matrix factorisation of made-up ratings, as one worker of recommender.yaml:

    psd-launch -c recommender.yaml --run-dir DIR -- python3 recommender.py

Given the model that this wrote, it needs no cluster, and recommends some items:

    python3 recommender.py DIR/recommender.safetensors
"""

import sys

import torch
from torch import nn
from torch.nn.functional import mse_loss

from psd_client import exit_on_error
from psd_client.torch import Embedding, Worker, load

USERS, ITEMS, RATINGS, HELD_OUT = 1000, 300, 60_000, 5000


def build() -> nn.Module:
    """Neither table needs to know its ids, or how many there are."""
    return nn.ModuleDict({"user": Embedding(8, scale=0.1), "item": Embedding(8, scale=0.1),
                          "out": nn.Linear(1, 1)})


def predict(model: nn.Module, users: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
    return model.out((model.user(users) * model.item(items)).sum(-1, keepdim=True)).squeeze(-1)


def make_ratings() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The ids are any 64-bit numbers, as hashes of names would be."""
    users, items = torch.randint(USERS, (RATINGS,)), torch.randint(ITEMS, (RATINGS,))
    liking = (torch.randn(USERS, 3)[users] * torch.randn(ITEMS, 3)[items]).sum(1) / 2
    ids = torch.randint(-2**62, 2**62, (USERS + ITEMS,))
    return ids[users], ids[USERS + items], liking + torch.randn(RATINGS) / 4


@exit_on_error()
def main() -> None:
    torch.manual_seed(1)  # Every worker declares the same first values.
    (users, items, ratings), model = make_ratings(), build()

    if len(sys.argv) > 1:
        load(model, sys.argv[1])
        catalogue = items.unique()
        best = catalogue[predict(model, users[0], catalogue).topk(3).indices]
        print(f"user {users[0]} should like items {best.tolist()}")
        return

    def loss_of(rows: torch.Tensor) -> torch.Tensor:
        return mse_loss(predict(model, users[rows], items[rows]), ratings[rows])

    with Worker(model, rows=RATINGS - HELD_OUT, validation=(HELD_OUT, loss_of)) as worker:
        for rows in worker.slots():
            loss = loss_of(rows + HELD_OUT)
            loss.backward()
            worker.push(loss)


if __name__ == "__main__":
    main()
