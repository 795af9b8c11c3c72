"""What the tests of faults share: a job that outlasts the fault, and a way to see it to its end."""

import subprocess

import pytest

from harness import ENDLESS, changed, training

STORED = {"state.dir": "state"}


def endless(changes=None, **sizes):
    return training({**ENDLESS, **(changes or {})}, **sizes)


def advance(job, steps=10, **options):
    """Waits until the job has taken more steps, and returns its status."""
    return job.wait_step(job.status(**options)["step"] + steps, **options)


def wait_ready(job, **options):
    """Waits until every worker takes part."""
    def all_ready(status):
        states = {worker["state"] for worker in status["workers"]}
        return status["step"] > 0 and states <= {"ready", "slow"}
    return job.wait_status(all_ready, **options)


def stop_and_compare(job, make_job, shards, workers, **options):
    job.ask("stop", **options)
    return compare_stopped(job, make_job, shards, workers)


def compare_stopped(job, make_job, shards, workers):
    """A stopped job's model must be that of an undisturbed job of as many steps."""
    result = job.finish(shards, workers)
    assert result["state"] == "stopped"
    plain = make_job(changed(job.config, {
        "train.steps": result["steps"], "cluster.address_dir": "run", "cluster.transport": None,
        "cluster.ps": ["127.0.0.1:0"], "state": None, "timeouts": None, "security": None,
        "metrics": None, "sync.on_worker_loss": None}))
    plain.run()
    assert job.model() == plain.model()
    return result


def require(reason, *command):
    """Skips the test unless the command works here."""
    try:
        subprocess.run(command, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs {reason}")
