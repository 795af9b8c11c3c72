"""psd-worker trains a DeepFM to the weights that PyTorch reaches."""

import numpy as np

from test_worker_embeddings import ITEMS, USERS, clicks, trained
from torch_support import torch


def test_deepfm_matches_pytorch(make_job):
    first = trained(make_job, {"train.epochs": 1})
    job = trained(make_job, {"model.init": str(first.folder / "model.safetensors"),
                             "train.shuffle": False}, shards=2, workers=2)

    start = first.weights()
    weights = {name: torch.tensor(values, dtype=torch.float64, requires_grad=True)
               for name, values in start.items() if not name.endswith(".keys")}
    tables = [weights[f"{table}.weight"] for table in (USERS, ITEMS)]
    layers = [weights[f"layers.{index}.{part}"] for index in (0, 1) for part in ("weight", "bias")]
    optimizers = torch.optim.Adam(layers, 0.01), torch.optim.Adagrad(tables, 0.1)
    users, xs, items, ys = zip(*clicks(430, 1))
    columns = [np.searchsorted(start[f"{USERS}.keys"], users), np.array(xs),
               np.searchsorted(start[f"{ITEMS}.keys"], items), np.array(ys, float)]
    functions = torch.nn.functional
    for user, x, item, y in 4 * list(zip(*(torch.tensor(cells).split(50) for cells in columns))):
        user, item = tables[0][user], tables[1][item]
        hidden = functions.linear(torch.cat([x[:, None], user, item], 1), *layers[:2]).tanh()
        logits = functions.linear(hidden, *layers[2:])[:, 0] + (user * item).sum(1)
        functions.binary_cross_entropy_with_logits(logits, y).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    for name, expected in weights.items():
        assert np.abs(job.weights()[name] - start[name]).max() > 0.01
        np.testing.assert_allclose(job.weights()[name], expected.detach().numpy(), atol=1e-4)
