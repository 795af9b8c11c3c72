"""State that a released psd wrote must keep opening. Never regenerate the fixture: add another."""

import json
import shutil
from pathlib import Path

import pytest

from harness import read_safetensors

FIXTURE = Path(__file__).parents[1] / "fixtures" / "job-v1"


def stored_job(make_job):
    job = make_job(json.loads((FIXTURE / "job.yaml").read_text()))
    shutil.copy(FIXTURE / "data.csv", job.folder)
    shutil.copytree(FIXTURE / "state", job.folder / "state")
    return job


def test_a_finished_job_of_format_1_keeps_its_result_and_variables(make_job):
    job = stored_job(make_job)
    shards = job.start_shards()
    assert job.ask("get", "a") == 13
    result = job.finish(shards, job.start_workers())
    stored = json.loads((FIXTURE / "result.json").read_text())
    for key in ("steps", "loss", "validation_loss", "best_epoch", "weights_digest"):
        assert result[key] == stored[key]
    assert result["pushes"]["applied"] == 0


def test_a_job_of_format_1_trains_on_with_its_history(make_job):
    job = stored_job(make_job)
    job.configure({"train.epochs": 4})
    result = job.run()
    assert (result["resumed_from"], result["epochs"]) == (6, 4)
    stored = (FIXTURE / "history.csv").read_text()
    assert (job.folder / "history.csv").read_text().startswith(stored)


def test_an_unfinished_job_of_format_1_ends_as_the_released_psd_would_have(make_job):
    """The last bits depend on the BLAS kernel; test_released_clients.py has a job without one."""
    unfinished = FIXTURE.with_name("unfinished-worker-v1")
    job = make_job(json.loads((unfinished / "job.yaml").read_text()))
    shutil.copy(unfinished / "data.csv", job.folder)
    shutil.copytree(unfinished / "state", job.folder / "state")
    result = job.run()
    released = json.loads((unfinished / "result.json").read_text())
    assert result["resumed_from"] == 100
    for key in ("state", "steps", "best_epoch", "loss", "validation_loss", "validation_accuracy"):
        assert result[key] == pytest.approx(released[key], rel=1e-5)
    weights, metadata = read_safetensors(job.folder / "model.safetensors")
    released_weights, released_metadata = read_safetensors(unfinished / "model.safetensors")
    assert (metadata, list(weights)) == (released_metadata, list(released_weights))
    for name, tensor in weights.items():
        assert tensor == pytest.approx(released_weights[name], abs=1e-5)
