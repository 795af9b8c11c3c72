"""Checks that memory and descriptors stay flat over a million steps and 10,000 reconnects."""

import argparse
import os
import re
import struct
import sys
import tempfile
import time
from pathlib import Path

from harness import ENDLESS, Job, training
from raw_peer import RawPeer, frame, hello

GROWTH_KIB_MAX = 1024  # A leak of 2 bytes a step, or 120 a reconnect, is more.
GROWTH_DESCRIPTORS_MAX = 4  # Buffers in shared memory are made when first needed.
# Epochs of 7 steps, so that the history reaches its limit of 10,000 rows during the warm-up.
JOB = {**ENDLESS, "state": {"dir": "state", "every_steps": 5000}, "train.batch_size": 8,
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
        grew = (kib_after > kib + GROWTH_KIB_MAX
                or descriptors_after > descriptors + GROWTH_DESCRIPTORS_MAX)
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


def fill_history(job):
    """The lead grows until it has checkpointed a full history, and reconnects train a little."""
    for step in range(5000, 80001, 5000):
        job.wait_step(step)


def start_without_worker_1(job):
    """The job then waits, and spends no time on steps. Returns the processes that stay."""
    job.configure({"sync.on_worker_loss": "wait"})
    shards, workers = job.start()
    fill_history(job)
    workers.pop().kill()
    return shards + workers


def soak_clients(job, count):
    """The same few come again and again: the lead remembers the last write of up to 16,384."""
    processes = start_without_worker_1(job)
    address = processes[0].address()

    def add(times):
        total = job.ask("get", "a")
        for number in range(total + 1, total + times + 1):
            with RawPeer(address) as client:
                client.send(hello(instance=1 + number % 50))
                client.send(frame("request", struct.pack("<d", 1), op="add", name="a", id=number,
                                  since=client.expect("accept")["since"]))
                client.expect("reply")
        assert job.ask("get", "a") == total + times
    return stays_flat("control clients", processes, add, count)


def use_key(job):
    """Every connection then begins with a TLS handshake."""
    job.psctl("keygen", "job.key").wait()
    job.configure({"security.key_file": "job.key"})


def soak_restarts(job, count):
    use_key(job)
    processes = start_without_worker_1(job)

    def rejoin(times):
        with processes[0].log_path.open() as log:
            log.read()
            for _ in range(times):
                worker = job.worker(1)
                job.wait_until(lambda: "worker 1 is back" in log.read(), "worker 1 to be back")
                worker.kill()
    return stays_flat("restarts of a worker", processes, rejoin, count)


def soak_recoveries(job, count):
    """Here it is the workers that reconnect, and the lead that returns to a checkpoint."""
    use_key(job)
    shards, workers = job.start()
    fill_history(job)

    def recover(times):
        for _ in range(times):
            before = job.status()["recoveries"]
            shards[1].kill()
            shards[1] = job.psd(1)
            job.wait_status(lambda it: it["recoveries"] > before and it["state"] == "training")
    return stays_flat("restarts of a shard", [shards[0], *workers], recover, count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--clients", type=int, default=10_000)
    parser.add_argument("--restarts", type=int, default=10_000)
    parser.add_argument("--recoveries", type=int, default=1_000)
    options = parser.parse_args()
    flat = True
    for soak, count in [(soak_steps, options.steps), (soak_clients, options.clients),
                        (soak_restarts, options.restarts), (soak_recoveries, options.recoveries)]:
        with tempfile.TemporaryDirectory(prefix="psd-soak-") as folder:
            with Job(folder, training({**JOB, "timeouts.connect": "never"}, shards=2)) as job:
                flat = (count == 0 or soak(job, count)) and flat
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main())
