"""One rank of DDP, with a DataLoader over the dataset of workers/sleepy.py."""
# mypy: disable-error-code="import"

from typing import Any

import torch
from torch.utils.data import DataLoader

from bench.peers import torch_ddp, training
from bench.workers import sleepy


def main() -> None:
    parser = training.make_parser()
    parser.add_argument("--processes", type=int, required=True)
    arguments = parser.parse_args()
    net, dataset = sleepy.build(), sleepy.Sleepy()
    batches = iter(DataLoader(dataset, arguments.batch // arguments.workers, shuffle=True,
                              num_workers=arguments.processes, multiprocessing_context="fork"))

    def loss(model: Any, _: Any) -> Any:
        x, y = next(batches)
        return torch.nn.functional.cross_entropy(model(x), y)

    optimizer = torch.optim.Adam(net.parameters(), lr=training.LEARNING_RATE, fused=True)
    clock = torch_ddp.train(arguments, net, optimizer, len(dataset), loss)
    if arguments.rank == 0:
        clock.report({}, torch_ddp.VERSIONS)


if __name__ == "__main__":
    main()
