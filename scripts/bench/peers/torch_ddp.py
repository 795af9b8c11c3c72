"""One rank of PyTorch's DistributedDataParallel, over gloo."""
# mypy: disable-error-code="import"

import argparse
from collections.abc import Callable
from typing import Any

import torch
from torch import distributed, nn

from bench.peers import training

BLAS = "MKL" if torch.backends.mkl.is_available() else "without MKL"
VERSIONS = {"PyTorch": f"{torch.__version__} ({BLAS})"}


def dense_net(arguments: argparse.Namespace) -> Any:
    layers = []
    for inputs, units in zip(arguments.layers, arguments.layers[1:]):
        layers += [nn.Linear(inputs, units), nn.Tanh() if arguments.table else nn.ReLU(True)]
    return nn.Sequential(*layers[:-1])


def test_accuracy(net: Any, folder: str) -> float:
    x, y = map(torch.from_numpy, training.read_fashion(folder, "t10k"))
    with torch.no_grad():
        return float((net(x).argmax(1) == y).float().mean())


def join(arguments: argparse.Namespace) -> None:
    torch.set_flush_denormal(True)
    distributed.init_process_group("gloo", init_method=f"tcp://{arguments.addresses[0]}",
                                   rank=arguments.rank, world_size=arguments.workers)


def train(arguments: argparse.Namespace, net: Any, optimizer: Any, rows: int,
          loss: Callable[[Any, Any], Any]) -> training.Clock:
    """`loss` takes the model and a batch's row numbers."""
    join(arguments)
    model = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True,
                                                static_graph=True, broadcast_buffers=False)
    batches, clock = training.batches(arguments, rows), training.Clock(arguments.warmup)
    for step in range(1, arguments.steps + 1):
        optimizer.zero_grad()
        loss(model, torch.from_numpy(next(batches))).backward()
        optimizer.step()
        clock.step_taken(step)
    distributed.destroy_process_group()
    return clock


def main() -> None:
    arguments = training.make_parser().parse_args()
    torch.manual_seed(0)
    x, y = map(torch.from_numpy, training.read_own_part(arguments))
    net = dense_net(arguments)
    optimizer = torch.optim.Adam(net.parameters(), lr=training.LEARNING_RATE, fused=True)
    loss = nn.functional.mse_loss if arguments.table else nn.functional.cross_entropy
    clock = train(arguments, net, optimizer, len(x),
                  lambda model, rows: loss(model(x.index_select(0, rows)), y.index_select(0, rows)))
    if arguments.rank == 0:
        figures = {"accuracy": test_accuracy(net, arguments.fashion)} if arguments.evaluate else {}
        clock.report(figures, VERSIONS)


if __name__ == "__main__":
    main()
