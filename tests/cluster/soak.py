"""Checks that memory and descriptors stay flat over a million steps and 10,000 reconnects."""

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from harness import ENDLESS, Job, training

GROWTH_KIB_MAX = 1024  # A leak of 2 bytes a step, or 120 a reconnect, is more.
# With checkpoints and validation, in epochs of 27 steps.
JOB = {**ENDLESS, "state": {"dir": "state", "every_steps": 5000}, "train.batch_size": 2,
       "data.validation_split": 0.1, "variables": {"a": 0}}


def usage(process):
    """Resident KiB and descriptors: the least of some looks, as a checkpoint holds a few more."""
    looks = []
    for _ in range(10):
        status = Path(f"/proc/{process.pid}/status").read_text()
        looks.append((int(re.search(r"VmRSS:\s*(\d+)", status)[1]),
                      len(os.listdir(f"/proc/{process.pid}/fd"))))
        time.sleep(0.02)
    return tuple(map(min, zip(*looks)))


def stays_flat(title, processes, work, count):
    """Does a tenth of the work to warm up, and measures over the rest."""
    work(count // 10)
    before = [usage(process) for process in processes]
    work(count - count // 10)
    print(f"{count:,} {title}")
    flat = True
    for process, (kib, descriptors) in zip(processes, before):
        kib_after, descriptors_after = usage(process)
        grew = kib_after > kib + GROWTH_KIB_MAX or descriptors_after > descriptors
        print(f"  {process.name:13} {kib:6} -> {kib_after:6} KiB, {descriptors:3} -> "
              f"{descriptors_after:3} descriptors{'  GREW' if grew else ''}", flush=True)
        flat = flat and not grew
    return flat


def soak_steps(job, count):
    shards, workers = job.start()

    def train(steps):
        goal = job.wait_step(1)["step"] + steps
        while job.wait_step(job.status()["step"] + 1)["step"] < goal:
            time.sleep(1)
    return stays_flat("steps", shards + workers, train, count)


def soak_reconnects(job, count):
    """The job waits for worker 1, and so spends no time on steps while that is away."""
    job.configure({"sync.on_worker_loss": "wait"})
    shards, (steady, visitor) = job.start()
    job.wait_step(1)
    visitor.kill()

    def add(times):
        total = job.ask("get", "a")
        for _ in range(times):
            job.psctl("add", "a", 1).wait()
        assert job.ask("get", "a") == total + times

    def rejoin(times):
        with shards[0].log_path.open() as log:
            log.read()
            for _ in range(times):
                worker = job.worker(1)
                job.wait_until(lambda: "worker 1 is back" in log.read(), "worker 1 to be back")
                worker.kill()
    return all([stays_flat("connections of psctl", shards + [steady], add, count),
                stays_flat("restarts of a worker", shards + [steady], rejoin, count)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--reconnects", type=int, default=10_000)
    options = parser.parse_args()
    flat = True
    for soak, count in [(soak_steps, options.steps), (soak_reconnects, options.reconnects)]:
        with tempfile.TemporaryDirectory(prefix="psd-soak-") as folder:
            with Job(folder, training({**JOB, "timeouts.connect": "never"}, shards=2)) as job:
                flat = (count == 0 or soak(job, count)) and flat
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main())
