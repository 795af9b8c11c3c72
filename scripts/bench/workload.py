"""The work that psd and its peers are both given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

FASHION = Path("/usr/share/datasets/fashion-mnist")
EPOCH_STEPS = 235  # Of Fashion-MNIST, in batches of 256.

Job = dict[str, Any]  # A cluster file.


def fashion_set(split: str) -> dict[str, str]:
    return {"features": f"{FASHION}/{split}-images-idx3-ubyte.gz",
            "labels": f"{FASHION}/{split}-labels-idx1-ubyte.gz"}


@dataclass(frozen=True)
class Workload:
    """A dense net under Adam: ReLU on Fashion-MNIST, or with `table`, a tanh regression."""

    steps: int
    layers: tuple[int, ...] = (784, 256, 128, 10)
    batch: int = 256
    workers: int = 2
    table: Path | None = None
    evaluate: bool = False  # On Fashion-MNIST's test set, at the end.
    warmup: int = 20  # Steps left out of a peer's rate. psd gets no such allowance.

    def job(self, **sections: dict[str, Any]) -> Job:
        """The cluster file, with the keys in `sections` added."""
        activation = "tanh" if self.table else "relu"
        hidden = [{"units": units, "activation": activation} for units in self.layers[1:-1]]
        job: Job = {
            "cluster": {"ps": ["localhost:0"], "worker": self.workers},
            "model": {"layers": [*hidden, {"units": self.layers[-1]}],
                      "loss": "mse" if self.table else "cross_entropy"},
            "optimizer": {"name": "adam", "learning_rate": 0.001},
            "data": {"train": str(self.table) if self.table else fashion_set("train")},
            "train": {"steps": self.steps, "batch_size": self.batch},
        }
        if self.evaluate:
            job["data"]["test"] = fashion_set("t10k")
            job["train"]["output"] = "model.safetensors"
        for name, keys in sections.items():
            job.setdefault(name, {}).update(keys)
        return job

    def peer_arguments(self) -> list[str]:
        return [f"--layers={','.join(map(str, self.layers))}", f"--batch={self.batch}",
                f"--steps={self.steps}", f"--warmup={min(self.warmup, self.steps // 2)}",
                f"--table={self.table}" if self.table else f"--fashion={FASHION}",
                *(["--evaluate"] if self.evaluate else [])]
