"""One job that sets every thread of psd and libpsd to work. `make races` runs it under
ThreadSanitizer, whose reports fail it when the Job closes."""

import os
import platform
import re
import subprocess

import pytest

from faults import advance, endless, wait_ready
from harness import BUILD, Job

# A shard has more than twice the elements at which the update pool takes on a thread.
JOB = {"model.layers": [{"units": 1040, "activation": "relu"}, {"units": 1040}, {"units": 1}],
       "optimizer": {"name": "sgd", "learning_rate": 1e-4}, "data.validation_split": 0.2,
       "train.batch_size": 24, "state": {"dir": "state", "every_steps": 2}, "variables": {"a": 0}}

# Older runtimes cannot start where addresses are randomised widely. Some containers forbid this.
FIXED_ADDRESSES = ["setarch", platform.machine(), "--addr-no-randomize"]
PREFIX = [] if subprocess.run([*FIXED_ADDRESSES, "true"]).returncode else FIXED_ADDRESSES

RACING_STACK = re.compile(r"^  (?:Read|Write|Previous \w+) of size.*\n(?: +#.*\n)+", re.MULTILINE)


class PrefixedJob(Job):
    """Takes psd and psd-worker from `programs`."""

    programs = BUILD

    def spawn(self, name, command, **options):
        program = command[0] if command[0].name == "psctl" else self.programs / command[0].name
        return super().spawn(name, [program, *command[1:]], prefix=PREFIX,
                             env={"TSAN_OPTIONS": "exitcode=0 atexit_sleep_ms=0"})


def test_no_thread_races(tmp_path):
    """Updates, checkpoints, journal commits and an export at once; then a shard is lost, so that
    workers dial again while they compute."""
    with PrefixedJob(tmp_path, endless(JOB, shards=2)) as job:
        shards = job.start_shards()
        workers = [job.worker(0), job.worker(1, changes={"cluster.transport": "tcp"})]
        wait_ready(job)
        for count in range(1, 4):
            assert job.ask("add", "a", 1) == count
        job.ask("save")
        job.psctl("export", "exported.safetensors").wait()
        shards[1].kill()
        shards[1] = job.psd(1)
        job.wait_status(lambda status: status["recoveries"] > 0)
        wait_ready(job)
        advance(job, 3)
        job.ask("stop")
        assert job.finish(shards, workers)["state"] == "stopped"


def test_a_forgotten_lock_would_be_caught_in_each_thread(tmp_path):
    files = ["session.c", "dialler.c"]
    if len(os.sched_getaffinity(0)) > 1:  # Else the pool has no thread.
        files.append("update_pool.c")

    def races_in(*names):
        logs = "".join(process.log for process in job.processes)
        stacks = "".join(RACING_STACK.findall(logs))
        return all(f"/{name}:" in stacks for name in names)

    job = PrefixedJob(tmp_path, endless(JOB, shards=2))
    job.programs = BUILD / "unlocked"
    try:
        # The disk's threads first: once it trains, psd crawls under the update's many races.
        job.start_shards()
        job.wait_until(lambda: job.ask("add", "a", 1) and races_in("storage.c"), "storage's race")
        job.start_workers()
        job.wait_until(lambda: races_in(*files), f"races in {files}")
    finally:
        with pytest.raises(AssertionError, match="a sanitizer reported"):
            job.close()
