"""What the PyTorch tests share. `make test-torch` runs them; `make test` does not.

It is both imported and a plugin, for its fixtures; hence PYTEST_DONT_REWRITE.
"""

import importlib.util
import logging

import pytest

from harness import DEADLINE_SECONDS, read_safetensors, serving, write_safetensors
import python_support  # noqa: F401 (it makes psd_client importable)

from psd_client import Client

torch = pytest.importorskip("torch", reason="needs PyTorch: make test-torch")
torch.set_num_threads(1)

ADAMW = {"lr": 0.01, "weight_decay": 0.1}

if importlib.util.find_spec("safetensors"):
    from safetensors.torch import load_file, save_file
else:  # Debian has no package of it.
    def save_file(tensors, path):
        write_safetensors(path, tensors)

    def load_file(path):
        return {name: torch.from_numpy(array.copy())
                for name, array in read_safetensors(path)[0].items()}


def own_model(changes=None, *, workers=1, shards=1):
    return serving({"optimizer": {"name": "adamw", **ADAMW},
                    "train": {"steps": 20, "batch_size": 32, "shuffle": False,
                              "output": "model.safetensors"},
                    "timeouts.connect": DEADLINE_SECONDS, **(changes or {})},
                   workers=workers, shards=shards)


def output_of(job):
    return load_file(job.folder / job.config["train"]["output"])


@pytest.fixture
def open_client(make_job):
    """Starts a job for this process, and returns it and its client."""
    def start(changes=None, **options):
        job = make_job(own_model(changes, **options))
        job.shards = job.start_shards()
        return job, Client(job.file, 0)
    return start


@pytest.fixture
def warned(caplog):
    """warned() gives psd_client's warnings so far."""
    return lambda: [record.getMessage() for record in caplog.records
                    if record.name == "psd_client" and record.levelno == logging.WARNING]
