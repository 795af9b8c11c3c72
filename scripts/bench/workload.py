"""The work that psd and its peers are both given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

FASHION = Path("/usr/share/datasets/fashion-mnist")
EPOCH_STEPS = 235  # Of Fashion-MNIST, in batches of 256.

CLICK_COUNTS, CLICK_IDS = 13, 26  # The click log's columns of each kind.
ROW_WIDTH, FIRST_SCALE = 16, 0.01  # Of its embedding table.
ADAGRAD_RATE, FIRST_SQUARES = 0.02, 1e-6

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

    def net_arguments(self) -> list[str]:
        return [f"--layers={','.join(map(str, self.layers))}", f"--batch={self.batch}",
                f"--steps={self.steps}", f"--warmup={min(self.warmup, self.steps // 2)}"]

    def peer_arguments(self) -> list[str]:
        return [*self.net_arguments(),
                f"--table={self.table}" if self.table else f"--fashion={FASHION}",
                *(["--evaluate"] if self.evaluate else [])]


@dataclass(frozen=True)
class ClickWorkload:
    """A row for each id of the click log, then a ReLU net, all under Adagrad."""

    log: Path  # The folder that clicks.py wrote.
    steps: int
    hidden: tuple[int, ...]
    batch: int = 1024
    workers: int = 2

    def net(self) -> Workload:
        layers = (CLICK_IDS * ROW_WIDTH + CLICK_COUNTS, *self.hidden, 1)
        return Workload(self.steps, layers, self.batch, self.workers)

    def script_job(self) -> Job:
        """The cluster file for a worker that brings its own model and data."""
        adagrad = {"name": "adagrad", "learning_rate": ADAGRAD_RATE,
                   "initial_accumulator": FIRST_SQUARES}
        return {"cluster": {"ps": ["localhost:0"], "worker": self.workers},
                "optimizer": {**adagrad, "embeddings": adagrad},
                "train": {"steps": self.steps, "batch_size": self.batch, "shuffle": False}}

    def job(self) -> Job:
        hidden = [{"units": units, "activation": "relu"} for units in self.hidden]
        return self.script_job() | {
            "model": {"embeddings": {"columns": ["C*"], "dim": ROW_WIDTH, "scale": FIRST_SCALE},
                      "layers": [*hidden, {"units": 1}], "loss": "binary_cross_entropy"},
            "data": {"train": str(self.log / "train.tsv"), "test": str(self.log / "test.tsv"),
                     "label": "label", "normalize": "none", "cache_dir": str(self.log / "parsed")}}

    def peer_arguments(self) -> list[str]:
        return [*self.net().net_arguments(), f"--log={self.log}"]
