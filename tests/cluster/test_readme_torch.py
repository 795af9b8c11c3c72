"""The README's PyTorch recipe works as it is written."""

import os
import sys

import readme
from python_support import ENVIRONMENT, needs_plain_library
from torch_support import load_file, torch

pytestmark = needs_plain_library

RECIPE = readme.section("Train a PyTorch model")
READERS_PART = """
import torch
points = torch.randn(256, 2, generator=torch.Generator().manual_seed(0))
dataset = torch.utils.data.TensorDataset(points, (points.prod(1) > 0).long())
def build():
    return torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
"""


def test_a_model_is_trained_and_its_state_dict_loads(make_job):
    job = readme.job_of(make_job, RECIPE)
    script, = readme.blocks(RECIPE, "python")
    (job.folder / "train.py").write_text(READERS_PART + script)
    path = os.path.dirname(sys.executable) + os.pathsep + readme.PATH  # For this python3.
    readme.start(job, readme.quoted(RECIPE, "psd-launch"), {**ENVIRONMENT, "PATH": path}).wait()

    reader = {}
    exec(READERS_PART, reader)
    model = reader["build"]()
    model.load_state_dict(load_file(job.folder / "model.safetensors"))
    points, labels = reader["dataset"].tensors
    assert torch.eq(model(points).argmax(1), labels).float().mean() > 0.9
