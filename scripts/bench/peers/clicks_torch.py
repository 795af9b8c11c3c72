"""One rank of PyTorch on the click log, over gloo. The net is always under DDP.

stock   every rank has the whole embedding table, and torch.optim.Adagrad takes its sparse gradient
tuned   the same, but the rows are updated in place
split   a rank has the rows of some columns only, and ranks trade rows and gradients
"""
# mypy: disable-error-code="import, misc"

import argparse
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from bench.peers import click_log, torch_ddp, training
from bench.workload import ADAGRAD_RATE, CLICK_IDS, FIRST_SCALE, FIRST_SQUARES, ROW_WIDTH


def dense_net(layers: list[int]) -> nn.Module:
    modules = []
    for weights in click_log.first_weights(layers):
        linear = nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.from_numpy(weights.T),
                                "bias": torch.zeros_like(linear.bias)})
        modules += [linear, nn.ReLU(True)]
    return nn.Sequential(*modules[:-1], nn.Flatten(0))


class ClickModel(nn.Module):
    def __init__(self, embedding: nn.Module, layers: list[int]) -> None:
        super().__init__()
        self.embedding, self.net = embedding, dense_net(layers)

    def forward(self, ids: Tensor, counts: Tensor) -> Tensor:
        return self.net(torch.cat([self.embedding(ids).flatten(1), counts], 1))


def first_rows(count: int) -> Tensor:
    return torch.empty(count, ROW_WIDTH).uniform_(-FIRST_SCALE, FIRST_SCALE)


def adagrad(module: nn.Module, **options: bool) -> Any:
    return torch.optim.Adagrad(module.parameters(), ADAGRAD_RATE,
                               initial_accumulator_value=FIRST_SQUARES, **options)


def under_ddp(module: nn.Module) -> nn.Module:
    """Every rank starts from the same values, so none need be broadcast."""
    return nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True,
                                               init_sync=False)


class RowAdagrad:
    """Adagrad without the sparse tensors that torch.optim's makes at every step."""

    def __init__(self, table: Tensor) -> None:
        self.table, self.squares = table, torch.full_like(table, FIRST_SQUARES)

    def step(self, distinct: Tensor, gradients: Tensor) -> None:
        squares = self.squares.index_select(0, distinct).addcmul_(gradients, gradients)
        self.squares.index_copy_(0, distinct, squares)
        rows = self.table.index_select(0, distinct)
        self.table.index_copy_(0, distinct,
                               rows.addcdiv_(gradients, squares.sqrt_(), value=-ADAGRAD_RATE))


class Replicated:
    def __init__(self, arguments: argparse.Namespace, bounds: list[int]) -> None:
        table, stock = first_rows(bounds[-1]), arguments.mode == "stock"
        self.predict = ClickModel(nn.Embedding.from_pretrained(table, freeze=False, sparse=True),
                                  arguments.layers)
        self.model = under_ddp(self.predict)
        self.optimizer = adagrad(self.predict) if stock else adagrad(self.predict.net, fused=True)
        self.rows = None if stock else RowAdagrad(table)

    def step(self, ids: Tensor, own_ids: Tensor, counts: Tensor, labels: Tensor) -> None:
        self.predict.zero_grad()
        binary_cross_entropy_with_logits(self.model(own_ids, counts), labels).backward()
        if self.rows:
            gradient = self.predict.embedding.weight.grad.coalesce()
            self.rows.step(gradient.indices()[0], gradient.values())
        self.optimizer.step()


class Split:
    def __init__(self, arguments: argparse.Namespace, bounds: list[int]) -> None:
        self.workers, share = arguments.workers, CLICK_IDS // arguments.workers
        assert share * self.workers == CLICK_IDS
        self.columns = slice(arguments.rank * share, (arguments.rank + 1) * share)
        self.first = bounds[self.columns.start]
        self.rows = RowAdagrad(first_rows(bounds[self.columns.stop] - self.first))
        self.net = dense_net(arguments.layers)
        self.model, self.optimizer = under_ddp(self.net), adagrad(self.net, fused=True)

    def held(self, ids: Tensor) -> Tensor:
        return (ids[:, self.columns].long() - self.first).view(-1)

    def inputs(self, held: Tensor, counts: Tensor) -> Tensor:
        """Sends each rank its rows' part of these columns, and joins the parts that come back."""
        sent = self.rows.table.index_select(0, held)
        distributed.all_to_all_single(received := torch.empty_like(sent), sent)
        return torch.cat([*received.view(self.workers, len(counts), -1), counts], 1)

    def step(self, ids: Tensor, own_ids: Tensor, counts: Tensor, labels: Tensor) -> None:
        self.net.zero_grad()
        inputs = self.inputs(held := self.held(ids), counts).requires_grad_()
        binary_cross_entropy_with_logits(self.model(inputs), labels).backward()
        sent = torch.stack(inputs.grad[:, :CLICK_IDS * ROW_WIDTH].chunk(self.workers, 1))
        distributed.all_to_all_single(received := torch.empty_like(sent), sent)
        distinct, places = held.unique(sorted=False, return_inverse=True)
        sums = torch.zeros(len(distinct), ROW_WIDTH).scatter_add_(
            0, places.unsqueeze(1).expand(-1, ROW_WIDTH), received.view(-1, ROW_WIDTH))
        self.rows.step(distinct, sums.div_(self.workers))
        self.optimizer.step()

    def predict(self, ids: Tensor, counts: Tensor) -> Tensor:
        return self.net(self.inputs(self.held(ids).repeat(self.workers), counts))


def main() -> None:
    arguments = click_log.make_parser("stock", "tuned", "split").parse_args()
    torch.manual_seed(1)
    torch_ddp.join(arguments)
    log = click_log.Log(arguments.log, "train")
    ids, counts, labels = map(torch.from_numpy, (log.ids, log.counts, log.labels))
    layout: Any = (Split if arguments.mode == "split" else Replicated)(arguments, log.bounds)
    clock = training.Clock(arguments.warmup)
    for step, (batch, own) in zip(range(1, arguments.steps + 1), log.batches(arguments)):
        layout.step(ids[batch], ids[own], counts[own], labels[own])
        clock.step_taken(step)
    with torch.no_grad():
        auc = click_log.test_auc(
            arguments.log, lambda *arrays: layout.predict(*map(torch.from_numpy, arrays)).numpy())
    distributed.destroy_process_group()
    if arguments.rank == 0:
        clock.report({"auc": auc}, torch_ddp.VERSIONS)


if __name__ == "__main__":
    main()
