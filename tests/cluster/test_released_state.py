"""State that a released psd wrote must keep opening. Never regenerate the fixture: add another."""

import json
import shutil
from pathlib import Path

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
