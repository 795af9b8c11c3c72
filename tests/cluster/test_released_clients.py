"""Programs written for a released psd must keep working. Never change the fixtures: add others."""

import json
import os
import shutil
import socket
import sys

import msgpack
import numpy as np
import pytest

from harness import BUILD, DEADLINE_SECONDS, ROOT, changed, read_safetensors, serving, training
from python_support import needs_plain_library
from raw_peer import RawPeer, frame

CLIENT = ROOT / "tests/fixtures/client-v1"
STORED = ROOT / "tests/fixtures/unfinished-libpsd-v1"
HELLOS = json.loads((CLIENT / "hellos.json").read_text())


@pytest.mark.parametrize("name", HELLOS)
def test_a_hello_with_the_released_strict_settings_is_accepted(make_job, name):
    recorded = HELLOS[name]
    shard, = make_job(recorded["file"]).start_shards()
    with RawPeer(shard.address()) as peer:
        peer.send(frame(**recorded["hello"], payload=recorded["settings"].encode()))
        peer.expect("accept")


@pytest.mark.parametrize("name", ["defaults", "async", "adamw"])
@pytest.mark.parametrize("program", ["worker", "psd"])
def test_todays_hello_has_the_settings_that_a_released_psd_insists_on(make_job, name, program):
    recorded = HELLOS[name]
    with socket.create_server(("127.0.0.1", 0)) as lead:
        lead.settimeout(DEADLINE_SECONDS)
        shards = [f"127.0.0.1:{lead.getsockname()[1]}", "127.0.0.1:0"]
        over_tcp = {"cluster.ps": shards, "cluster.transport": "tcp"}
        job = make_job(changed(recorded["file"], over_tcp))
        getattr(job, program)(1)
        with lead.accept()[0] as link:
            values = msgpack.Unpacker(link.makefile("rb", buffering=0))
            assert next(values)["type"] == "hello"
            settings = json.loads(next(values))
    assert settings == {**json.loads(recorded["settings"]), "cluster.ps": "2"}


def test_a_released_hello_is_still_refused_for_a_real_difference(make_job):
    recorded = HELLOS["defaults"]
    shard = make_job(recorded["file"]).psd(changes={"train.seed": 2})
    with RawPeer(shard.address()) as peer:
        peer.send(frame(**recorded["hello"], payload=recorded["settings"].encode()))
        assert "train.seed" in peer.expect("error")["text"]


def test_a_worker_of_protocol_1_trains_and_evaluates(make_job):
    rate, steps = 0.1, 12
    job = make_job(training({
        "model.layers": [{"units": 1}], "optimizer": {"name": "sgd", "learning_rate": rate},
        "data": dict.fromkeys(["train", "validation", "test"], "data.csv"),
        "train.epochs": steps, "train.batch_size": 60, "variables": {"rows": 0}}, shards=2))
    result = job.finish(job.start_shards(), [
        job.spawn(f"client-{task}", [sys.executable, CLIENT / "page_client.py", job.file, task])
        for task in range(2)])

    table = np.loadtxt(job.folder / "data.csv", delimiter=",", skiprows=1)
    x, y = np.column_stack([table[:, :-1], np.ones(len(table))]), table[:, -1]
    values = (np.arange(6) - 3) / 16
    for _ in range(steps):
        values -= rate * 2 * x.T @ (x @ values - y) / len(y)
    weights = job.weights()
    assert np.append(weights["layers.0.weight"], weights["layers.0.bias"]) == pytest.approx(
        values, abs=1e-6)
    for name in ("validation", "test"):
        assert result[f"{name}_rmse"] == pytest.approx(np.mean((x @ values - y) ** 2) ** 0.5, 1e-5)


@pytest.fixture(scope="module")
def program(make_module_job):
    tools = make_module_job(serving())
    tools.spawn("cc", [os.environ.get("CC", "cc"), "-ffp-contract=off", CLIENT / "worker.c",
                       "-L", BUILD, "-lpsd", f"-Wl,-rpath,{BUILD}", "-o", "worker"]).wait()
    return tools.folder / "worker"


@needs_plain_library
@pytest.mark.parametrize("resumed_from", [None, 12])
def test_a_program_built_with_the_released_header_gets_the_released_bytes(make_job, program,
                                                                          resumed_from):
    """The stored state is that of a job killed at step 14, with its journal still in the log."""
    job = make_job(json.loads((STORED / "job.yaml").read_text()))
    if resumed_from:
        shutil.copytree(STORED / "state", job.folder / "state")
    shards = job.start_shards()
    assert job.ask("get", "starts") == (2 if resumed_from else 0)
    seen = job.finish(shards, [job.spawn(f"c-{task}", [program, job.file, task])
                               for task in range(2)])

    released = json.loads((STORED / "result.json").read_text())
    assert job.model() == (STORED / "model.safetensors").read_bytes()
    for key in released.keys() - {"resumed_from", "steps_per_second", "cluster"}:
        assert seen["result"][key] == released[key]
    assert seen["result"]["resumed_from"] == resumed_from
    weights, _ = read_safetensors(STORED / "model.safetensors")
    assert np.array_equal(np.float32(seen["values"]), np.append(weights["line"], weights["steps"]))
    assert (seen["steps"], seen["epochs"]) == ([30, 30], [6, 6])
    assert seen["validation"] == [released["validation_loss"], released["validation_rmse"]]
    assert seen["applied"] == 30 - (resumed_from or 0)
