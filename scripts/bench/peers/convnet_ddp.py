"""One rank of DDP, training the net of config/examples/convnet.py on the same bytes."""
# mypy: disable-error-code="import"

import torch
from torch.nn.functional import cross_entropy

import convnet
from bench.peers import torch_ddp, training


def main() -> None:
    arguments = training.make_parser().parse_args()
    torch.manual_seed(1)
    x, y = (tensor[arguments.rank::arguments.workers] for tensor in convnet.load("train"))
    net = convnet.build()
    optimizer = torch.optim.AdamW(net.parameters(), lr=training.LEARNING_RATE, fused=True)
    clock = torch_ddp.train(arguments, net, optimizer, len(x),
                            lambda model, rows: cross_entropy(model(x[rows] / 255), y[rows]))
    if arguments.rank == 0:
        clock.report({}, torch_ddp.VERSIONS)


if __name__ == "__main__":
    main()
