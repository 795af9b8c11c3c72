# mypy: disable-error-code="import"
"""A small convolutional net on Fashion-MNIST, as one worker of convnet.yaml:

    psd-launch -c convnet.yaml --run-dir DIR [--set train.epochs=1] -- python3 convnet.py [DATA]

DATA is the folder of the four IDX files; by default, that of Debian's dataset-fashion-mnist.
"""

import gzip
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from psd_client import exit_on_error
from psd_client.torch import Worker

DATA = Path("/usr/share/datasets/fashion-mnist")


def build() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(8), nn.ReLU(),
        nn.Conv2d(8, 16, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(16), nn.ReLU(),
        nn.Flatten(), nn.Linear(16 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, 10))


def load(name: str, folder: Path = DATA) -> tuple[torch.Tensor, torch.Tensor]:
    """The images, as bytes, and the labels of the set "train" or "t10k"."""
    def read(file: str, header_size: int) -> torch.Tensor:
        content = bytearray(gzip.decompress((folder / file).read_bytes()))
        return torch.frombuffer(content, dtype=torch.uint8, offset=header_size)

    images = read(f"{name}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    return images, read(f"{name}-labels-idx1-ubyte.gz", 8).long()


@exit_on_error()
def main(folder: Path) -> None:
    (x, y), (test_x, test_y) = load("train", folder), load("t10k", folder)
    torch.manual_seed(1)  # Every worker declares the same first values.
    model = build()

    def score(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits, labels = model(test_x[rows] / 255), test_y[rows]
        return cross_entropy(logits, labels), (logits.argmax(1) == labels).float().mean()

    with Worker(model, rows=len(x), test=(len(test_x), score), metric="accuracy") as worker:
        for rows in worker.slots():
            loss = cross_entropy(model(x[rows] / 255), y[rows])
            loss.backward()
            worker.push(loss)

    if worker.result and worker.result["test_accuracy"] is not None:
        print(f"test accuracy {worker.result['test_accuracy']:.2%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else DATA)
