"""A transformer with tied embeddings, a no-decay group, clipping and a one-cycle schedule."""

import math
import os
import sys

import pytest

from harness import BUILD, ROOT, serving
from python_support import CLIENTS, ENVIRONMENT, needs_plain_library, python
from torch_support import load_file, output_of, own_model, torch

from torch.nn.functional import cross_entropy

from clients.torch_transformer import build, train
from psd_client import Client

pytest_plugins = ["torch_support"]
pytestmark = needs_plain_library

RATE, DECAY, CLIP_NORM, STEPS = 0.003, 0.1, 0.5, 20
SETTINGS = {"optimizer": {"name": "adamw", "learning_rate": RATE, "weight_decay": DECAY,
                          "groups": [{"match": ["*.bias", "*norm*"], "weight_decay": 0}],
                          "clip_norm": CLIP_NORM, "schedule": "one_cycle"},
            "sync.slots": 2, "train.steps": STEPS, "train.batch_size": 16, "train.shuffle": True,
            "train.drop_last": True}


@pytest.fixture(scope="module")
def calm(make_module_job):
    """A run on one shard with no fault."""
    job = make_module_job(own_model(SETTINGS))
    job.start_shards()
    job.batches = train(client=Client(job.file, 0))
    return job


def test_it_matches_one_process_of_pytorch(calm):
    model, groups = build(), {0: [], DECAY: []}
    for name, parameter in model.named_parameters():
        groups[0 if name.endswith(".bias") or "norm" in name else DECAY].append(parameter)
    optimizer = torch.optim.AdamW([{"params": parameters, "weight_decay": decay}
                                   for decay, parameters in groups.items()])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, STEPS, cycle_momentum=False)
    clipped = 0
    for step in range(STEPS):
        window, following = map(torch.cat, zip(calm.batches[step, 0], calm.batches[step, 1]))
        optimizer.zero_grad()
        cross_entropy(model(window), following).backward()
        clipped += torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM) > CLIP_NORM
        optimizer.step()
        schedule.step()
    assert clipped > STEPS * 3 / 4
    loaded = build()
    loaded.load_state_dict(output_of(calm))
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=1e-5, atol=1e-5)


def test_three_shards_give_the_same_bytes(calm, open_client):
    job, client = open_client(SETTINGS, shards=3)
    train(client=client)
    assert job.model() == calm.model()


def test_killing_a_worker_and_each_shard_changes_no_byte(make_job):
    script = CLIENTS / "torch_transformer.py"
    calm = make_job(own_model(SETTINGS))  # Not in this process, whose BLAS has other threads.
    calm.start_shards()
    python(calm, script).wait()

    job = make_job(own_model({**SETTINGS, "state": {"dir": "state", "every_steps": 3},
                              "timeouts.worker": 300}, workers=2, shards=3))
    shards, pauses = job.start_shards(), (8, 13, 17)
    survivor, victim = python(job, script, *pauses), python(job, script, 4, task=1)
    victim.wait_log("pausing")
    victim.kill()
    for task, step in enumerate(pauses):
        survivor.wait_log(f"pausing at {step}")
        os.waitid(os.P_PID, survivor.pid, os.WSTOPPED | os.WNOWAIT)  # Or it may stop after thaw.
        shards[task].kill()
        shards[task] = job.psd(task)
        survivor.thaw()
    survivor.wait()
    assert job.model() == calm.model()


def test_the_example_learns(make_job):
    job, examples = make_job(serving()), ROOT / "config/examples"
    launch = job.spawn("psd-launch", [
        BUILD / "psd-launch", "-c", examples / "transformer.yaml", "--run-dir", "example", "--json",
        "--set", "train.epochs=1", "--", sys.executable, examples / "transformer.py"],
        env=ENVIRONMENT)
    result = launch.result()
    assert result["validation_bits_per_byte"] == pytest.approx(
        result["validation_loss"] / math.log(2), 1e-5)
    assert result["validation_bits_per_byte"] < 4
    assert "warning" not in launch.log.lower()
    build().load_state_dict(load_file(job.folder / "example/transformer.safetensors"))
