"""Trains the peers' model on the click log, with its rows in psd: clicks.py FOLDER WIDTH..."""
# mypy: disable-error-code="import"

import sys
from typing import Any

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from bench.peers.click_log import Log
from bench.peers.clicks_torch import ClickModel
from bench.workload import FIRST_SCALE, ROW_WIDTH
from psd_client.torch import Embedding, Worker


def main(folder: str, layers: list[int]) -> None:
    train, test = Log(folder, "train"), Log(folder, "test")
    model = ClickModel(Embedding(ROW_WIDTH, scale=FIRST_SCALE), layers)

    def score(rows: torch.Tensor, log: Log = test) -> dict[str, Any]:
        ids, counts, labels = (torch.from_numpy(array).index_select(0, rows)
                               for array in (log.ids, log.counts, log.labels))
        logits = model(ids, counts)
        return {"loss": binary_cross_entropy_with_logits(logits, labels), "auc": (logits, labels)}

    with Worker(model, len(train.labels), test=(len(test.labels), score)) as worker:
        for rows in worker.slots():
            loss = score(rows, train)["loss"]
            loss.backward()
            worker.push(loss)


if __name__ == "__main__":
    main(sys.argv[1], list(map(int, sys.argv[2:])))
