"""Frozen variables and aliases: they cost a step nothing, and are in every copy of the model."""

import json
import os
import shutil

import numpy as np
import pytest

from harness import BUILD, ROOT, read_safetensors, serving
from python_support import CLIENTS, LIBRARY, needs_plain_library

pytestmark = needs_plain_library

FROZEN, STEPS = 1_000_000, 24
STORED = ROOT / "tests/fixtures/frozen-v1"
FROZEN_FILE = "state/frozen.shard-0.safetensors"
JOB = {"optimizer": {"name": "adam", "learning_rate": 0.1, "clip_norm": 20,
                     "groups": [{"match": "head", "learning_rate": 0.2}]},
       "train": {"steps": STEPS, "batch_size": 8, "output": "model.safetensors"},
       "state": {"dir": "state", "every_steps": 4}}


@pytest.fixture(scope="module")
def start(make_module_job):
    """start(job, task) starts the adapter as that worker."""
    tools = make_module_job(serving())
    tools.spawn("cc", [os.environ.get("CC", "cc"), CLIENTS / "adapter.c", LIBRARY, "-o", "adapter",
                       "-I", ROOT / "common/client", f"-Wl,-rpath,{BUILD}"]).wait()

    def start_worker(job, task, frozen=FROZEN, **env):
        return job.spawn(f"adapter-{task}", [tools.folder / "adapter", frozen],
                         env={"PSD_CONFIG": str(job.file), "PSD_TASK": str(task), **env})
    return start_worker


def run(job, start, **options):
    return job.finish(job.start_shards(), [start(job, task, **options) for task in range(2)])


@pytest.fixture(scope="module")
def whole(make_module_job, start):
    job = make_module_job(serving(JOB))
    run(job, start, FETCH_ALL="1")
    return job


def halted(make_job, start, **options):
    """A job of two shards that has lost its workers at step 10, and saved it."""
    job = make_job(serving(JOB, shards=2))
    shards = job.start_shards()
    workers = [start(job, task, HANG_AT="10", **options) for task in range(2)]
    job.wait_step(10)
    for worker in workers:
        worker.kill()
    job.ask("save")
    return job, shards


def stored(make_job, start):
    job, shards = halted(make_job, start)
    for shard in shards:
        shard.kill()
    return job


def test_every_name_is_in_the_output_and_psd_values_has_each_variable(whole):
    weights = whole.weights()
    base = np.where(np.arange(FROZEN) % 5, np.arange(FROZEN), -np.inf)
    assert weights.keys() == {"adapter", "steps", "base", "head", "base_too"}
    assert np.array_equal(weights["base"], base) and np.array_equal(weights["base_too"], base)
    assert np.array_equal(weights["head"], weights["adapter"]) and weights["adapter"].all()
    assert weights["steps"] == STEPS
    moving = weights["adapter"].tobytes() + weights["steps"].tobytes()
    assert (whole.folder / "moving.f32").read_bytes() == moving
    assert (whole.folder / "all.f32").read_bytes() == moving + weights["base"].tobytes()


def test_they_travel_once_and_are_in_no_shard_or_checkpoint(make_job, start, whole):
    job = make_job(serving({**JOB, "shutdown": "never", "cluster.transport": "tcp"}, shards=3))
    job.start_shards()
    job.finish([], [start(job, task) for task in range(2)])
    status = job.status()
    assert 1 < (status["bytes_received"] + status["bytes_sent"]) / (4 * FROZEN) < 1.1
    assert [shard["bytes"] for shard in status["shards"]] == [192, 128, 84]
    assert max(path.stat().st_size for path in job.folder.glob("state/step-*")) < 10_000
    assert job.model() == whole.model()


def test_a_finished_job_is_exported_offline(whole):
    whole.ask("export", "--offline", "stored.safetensors")
    assert (whole.folder / "stored.safetensors").read_bytes() == whole.model()


def test_exports_have_them(make_job, start, whole):
    job, _ = halted(make_job, start)
    job.ask("export", "live.safetensors")
    job.ask("export", "--offline", "stored.safetensors")
    live = job.folder / "live.safetensors"
    assert live.read_bytes() == (job.folder / "stored.safetensors").read_bytes()
    weights, _ = read_safetensors(live)
    assert np.array_equal(weights["base_too"], whole.weights()["base"]) and weights["steps"] == 10
    assert job.ask("get", "head") == job.ask("get", "adapter")


@pytest.mark.parametrize("victim", [0, 1])
def test_they_survive_a_shard_while_the_workers_stay(make_job, start, whole, victim):
    job = make_job(serving({**JOB, "sync.on_worker_loss": "wait"}, shards=2))
    shards = job.start_shards()
    workers = [start(job, 0), start(job, 1, HANG_AT="10")]
    job.wait_step(10)
    workers[1].kill()
    shards[victim].kill()
    shards[victim] = job.psd(victim)
    workers[1] = start(job, 1)
    job.finish(shards, workers)
    assert job.model() == whole.model() and "send them again" not in shards[0].log


def test_a_job_resumes_on_other_shards(make_job, start, whole):
    job = stored(make_job, start)
    job.configure({"cluster.ps": ["127.0.0.1:0"] * 3})
    assert run(job, start)["resumed_from"] == 10
    assert job.model() == whole.model()


@pytest.mark.parametrize("harm", ["removed", "changed"])
def test_a_new_worker_replaces_a_lost_file(make_job, start, whole, harm):
    job = stored(make_job, start)
    path = job.folder / FROZEN_FILE
    content = path.read_bytes()
    path.unlink()
    if harm == "changed":
        path.write_bytes(content[:-1] + b"?")
    assert "frozen.shard-0" in job.psctl("export", "--offline", "copy").wait(1).log
    assert run(job, start)["resumed_from"] == 10
    assert (job.model(), path.read_bytes()) == (whole.model(), content)


def test_a_lost_file_that_no_worker_can_replace_fails_the_job(make_job, start):
    job = make_job(serving({**JOB, "train.steps": 10**9}, workers=1))
    shard, worker = job.psd(), start(job, 0)
    job.wait_step(5)
    shard.kill()
    (job.folder / FROZEN_FILE).unlink()
    job.psd()
    assert "frozen variables cannot be read" in worker.error(1)


def test_a_finished_job_writes_a_spoilt_alias_again_with_no_worker(make_job, start, whole):
    job = make_job(serving({**JOB, "shutdown": "never"}))
    shutil.copytree(whole.folder / "state", job.folder / "state")
    output = job.folder / "model.safetensors"
    output.write_bytes(whole.model())
    shard = job.psd()
    shard.wait_log("finished earlier")
    shard.kill()
    output.write_bytes(whole.model()[:-1] + b"?")
    job.psd()
    job.wait_until(lambda: job.model() == whole.model(), "the output")


def test_reset_moves_their_file_aside(make_job, start):
    job = stored(make_job, start)
    job.psctl("reset").wait()
    assert not (job.folder / FROZEN_FILE).exists()
    assert list(job.folder.glob("state/reset-*/frozen.*"))


def test_a_refused_worker_may_declare_another_model(make_job, start):
    job = make_job(serving({**JOB, "optimizer.groups": None}))
    shards, first = job.start_shards(), start(job, 0, PLAIN="1")
    job.wait_joined(0)
    job.finish(shards, [first, start(job, 1)])
    assert job.weights().keys() == {"adapter", "steps"}
    assert not (job.folder / FROZEN_FILE).exists()
    for checkpoint in job.folder.glob("state/step-*"):
        assert read_safetensors(checkpoint)[1]["psd.checkpoint"] == "1"


def test_a_stored_job_of_the_first_format_resumes(make_job, start):
    """Never regenerate the fixture: add another."""
    job = make_job(json.loads((STORED / "job.yaml").read_text()))
    shutil.copytree(STORED / "state", job.folder / "state")
    job.ask("export", "--offline", "stored.safetensors")
    assert run(job, start, frozen=20)["resumed_from"] == 10
    assert job.model() == (STORED / "model.safetensors").read_bytes()
