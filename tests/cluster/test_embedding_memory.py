"""A shard whose embedding table outgrows its memory ends the job, and more shards can go on."""

import re
import resource
from pathlib import Path

import pytest

from harness import FULL, training
from python_support import needs_plain_library

pytestmark = needs_plain_library

ROWS, WIDTH = 12_000, 1024  # With Adam's state, 141 MiB.
ROOM_BYTES = 104 << 20  # Less psd's reserve and buffers, this holds an eighth of that, not half.
STORED = {"state": {"dir": "state", "every_steps": 25}}


def growing_job(make_job, shards, changes=None):
    job = make_job(training({
        "model.layers": [{"units": 1}], "model.embeddings": {"columns": ["id"], "dim": WIDTH},
        "optimizer.embeddings": {"name": "adam"}, "train.epochs": 1, "train.batch_size": 60,
        **(changes or {})}, shards=shards, workers=1))
    (job.folder / "data.csv").write_text(
        "id,x,y\n" + "".join(f"{row},{row % 7},{row % 3}\n" for row in range(ROWS)))
    return job


def capped(make_job):
    """Options that start a psd under `ulimit -v`, with that room beyond an idle one's size."""
    env = {"MALLOC_ARENA_MAX": "1"}  # Or each thread would reserve more than the room.
    job = growing_job(make_job, 1, STORED)
    lead = job.psd(env=env)
    job.wait_status(lambda status: status["state"] == "waiting")
    size = int(Path(f"/proc/{lead.pid}/statm").read_text().split()[0]) * resource.getpagesize()
    return {"env": env, "prefix": ["prlimit", f"--as={size + ROOM_BYTES}"]}


@pytest.mark.parametrize("victim", [0, 1] if FULL else [1])
def test_a_shard_out_of_memory_says_so_and_the_job_resumes_on_more(make_job, victim):
    job, options = growing_job(make_job, 2, STORED), capped(make_job)
    shards = [job.psd(task, **(options if task == victim else {})) for task in range(2)]
    worker = job.worker()
    for process in [shards[victim], shards[1 - victim], worker]:
        assert re.search(r"memory.*more shards", process.wait(1).log), process.log

    job.configure({"cluster.ps": ["127.0.0.1:0"] * 8})
    assert job.finish(job.start_shards(**options), [job.worker()])["resumed_from"] > 0
    undisturbed = growing_job(make_job, 1)
    undisturbed.run()
    assert job.model() == undisturbed.model()
