"""libpsd inside programs with awkward habits; see clients/awkward.c."""

import os
import time

import pytest

from harness import BUILD, ROOT, serving
from python_support import CLIENTS, needs_plain_library, python

pytestmark = needs_plain_library


@pytest.fixture(scope="module")
def start(make_module_job):
    """start(job, habit, task) starts a worker with that habit."""
    tools = make_module_job(serving())
    program = tools.folder / "awkward"
    tools.spawn("cc", [os.environ.get("CC", "cc"), "-I", ROOT / "common/client",
                       CLIENTS / "awkward.c", "-L", BUILD, "-lpsd", f"-Wl,-rpath,{BUILD}",
                       "-o", program]).wait()
    return lambda job, habit, task=0: job.spawn(
        f"{habit}-{task}", [program, habit],
        env={"PSD_CONFIG": str(job.file), "PSD_TASK": str(task)})


def training_job(make_job, changes=None, workers=1):
    return make_job(serving({"optimizer": {"name": "sgd", "learning_rate": 1},
                             "train": {"steps": 20, "batch_size": 128}, **(changes or {})},
                            workers=workers))


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_forecast_names_the_workers_own_rows_from_the_first_step(make_job, start, shuffle):
    job = training_job(make_job, {"train.shuffle": shuffle}, workers=3)
    shard, = job.start_shards()
    workers = [start(job, "forecasts", task) for task in range(3)]
    assert [worker.wait().out.count("as forecast") for worker in workers][:2] == [19, 19]
    shard.wait()


@pytest.mark.parametrize("habit", ["blocks-log", "blocks-asked"])
def test_a_blocked_callback_does_not_stop_heartbeats(make_job, start, habit):
    patience = 1
    job = training_job(make_job, {"timeouts.worker": patience}, workers=2)
    shard, = job.start_shards()
    blocked = start(job, habit)
    job.wait_joined(0)
    (job.folder / "block").touch()
    blocked.wait_log("^blocked")
    time.sleep(1.6 * patience)  # Nothing must happen, so there is no condition to wait for.
    assert job.status()["workers"][0]["state"] != "lost"
    (job.folder / "go").touch()
    for process in [start(job, "none", 1), blocked, shard]:
        process.wait()
    assert "silent" not in shard.log and "lost psd" not in blocked.log


@pytest.mark.parametrize("habit", ["closes-first", "closes-later"])
@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_program_may_close_its_standard_descriptors(make_job, start, habit, transport):
    job = training_job(make_job, {"cluster.transport": transport,
                                  "train.output": "model.safetensors"})
    shard, = job.start_shards()
    start(job, habit).wait()
    shard.wait()
    assert job.weights()["w"] == -20


FORKING_SCRIPT = """if True:
    import os, sys, time, numpy, psd_client
    with psd_client.Client() as client:
        client.declare({"w": numpy.zeros((), "f4")}, 8)
        next(client.slots())
        if os.fork():
            print("forked", file=sys.stderr)
        while not os.path.exists("go") and os.path.exists("job.yaml"):
            time.sleep(0.005)
        os._exit(0)"""


@pytest.mark.parametrize("language", ["c", "python"])
@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_forked_child_does_not_hide_its_parents_end(make_job, start, language, transport):
    job = training_job(make_job, {"cluster.transport": transport, "timeouts.worker": 3600,
                                  "timeouts.connect": 3600})
    job.start_shards()
    parent = start(job, "forks") if language == "c" else python(job, "-c", FORKING_SCRIPT)
    try:
        parent.wait_log("^forked")
        parent.signal(9)  # Not its group.
        job.wait_status(lambda status: status["workers"][0]["state"] == "lost", seconds=20)
        os.killpg(parent.pid, 0)  # The child still runs.
    finally:
        (job.folder / "go").touch()
