"""What a killed worker, a slow worker and checkpoints cost the Fashion-MNIST job."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bench.case import Bench, Case, Formula, Round, Row, Sample, Trials, figure, rate_row, ratio
from bench.cluster import FIRST_STEP, Cluster, polling, to_sample, train
from bench.process import Process
from bench.workload import EPOCH_STEPS, Workload

WORKERS = 4
RUNNING_SECONDS, STOPPED_SECONDS = 0.005, 0.045
USUAL_INTERVAL, DENSE_INTERVAL = 200, 20


def start(cluster: Cluster, workers: int) -> list[Process]:
    """By hand, as psd-launch would restart a killed worker and start an absent one."""
    lead = cluster.start_shard(0)
    started = [cluster.start_worker(task) for task in range(workers)]
    lead.expect(FIRST_STEP)
    return started


def kill_worker(bench: Bench) -> Sample:
    with Cluster(bench, Workload(1000 * EPOCH_STEPS, workers=WORKERS).job()) as cluster:
        workers = start(cluster, WORKERS)
        time.sleep(0.2)
        killed_at = time.monotonic()
        workers[0].signal(signal.SIGKILL)
        # The victim may have pushed its part of the open step, but not of the one after.
        target = cluster.step() + 2
        for _ in polling(workers[1]):
            if cluster.step() >= target:
                return Sample({"seconds": time.monotonic() - killed_at})
        raise workers[1].failure("took no step after worker 0 was killed")


def throttle(victim: Process, until_end_of: Process) -> float:
    """Returns the share of the time for which the victim was allowed to run."""
    started_at, running_seconds = time.monotonic(), 0.0
    for _ in polling(until_end_of, interval_seconds=0):
        victim.signal(signal.SIGSTOP)
        time.sleep(STOPPED_SECONDS)
        continued_at = time.monotonic()
        victim.signal(signal.SIGCONT)
        time.sleep(RUNNING_SECONDS)
        running_seconds += time.monotonic() - continued_at
    return running_seconds / (time.monotonic() - started_at)


def train_short_handed(bench: Bench, last_is_present: bool) -> Sample:
    present = WORKERS if last_is_present else WORKERS - 1
    job = Workload(bench.size(3 * EPOCH_STEPS, 60), workers=WORKERS).job(
        sync={"slots": WORKERS, "min_workers": present})
    with Cluster(bench, job) as cluster:
        workers = start(cluster, present)
        duty = throttle(workers[-1], workers[0]) if last_is_present else 0
        return to_sample(workers[0].result(), duty=duty)


def train_with_checkpoints(bench: Bench, interval: int | None) -> Sample:
    work = Workload(bench.size(5 * EPOCH_STEPS, 40), evaluate=True)
    return train(bench, work.job(state={"dir": "state", "every_steps": interval}) if interval
                 else work.job())


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    yield {
        "kill": lambda: kill_worker(bench),
        "slow": lambda: train_short_handed(bench, last_is_present=True),
        "absent": lambda: train_short_handed(bench, last_is_present=False),
        # This order cancels a steady drift.
        "none-a": lambda: train_with_checkpoints(bench, None),
        "usual-a": lambda: train_with_checkpoints(bench, USUAL_INTERVAL),
        "dense": lambda: train_with_checkpoints(bench, DENSE_INTERVAL),
        "usual-b": lambda: train_with_checkpoints(bench, USUAL_INTERVAL),
        "none-b": lambda: train_with_checkpoints(bench, None),
    }


def pair_mean(samples: Round, pair: str, name: str) -> float:
    return (samples[f"{pair}-a"].figures[name] + samples[f"{pair}-b"].figures[name]) / 2


def excess_percent(above: str, below: str, name: str) -> Formula:
    return lambda samples: 100 * (pair_mean(samples, above, name)
                                  / pair_mean(samples, below, name) - 1)


def checkpoint_ms(samples: Round) -> float:
    """From a run with ten times the checkpoints, whose cost stands clear of the noise."""
    step_seconds = 1 / samples["dense"].figures["rate"] - 1 / pair_mean(samples, "none", "rate")
    return 1000 * step_seconds * DENSE_INTERVAL


def derived_percent(samples: Round) -> float:
    return 100 * checkpoint_ms(samples) / 1000 * pair_mean(samples, "none", "rate") / USUAL_INTERVAL


CASE = Case("faults", "784-256-128-10, batch 256", trials, [
    Row("kill -9 to the next step", "ms", figure("kill", "seconds", 1000), must=1000, at_most=True),
    rate_row("1 of 4 workers slow", "slow"),
    rate_row("1 of 4 workers absent", "absent"),
    Row("the slow worker ran for", "%", figure("slow", "duty", 100)),
    Row("time, slow / absent", "x", ratio("absent", "slow"), must=1.25, at_most=True),
    Row("checkpoints: training", "%", excess_percent("none", "usual", "rate"),
        must=3, at_most=True),
    Row("checkpoints: to exit", "%", excess_percent("usual", "none", "seconds")),
    Row("one checkpoint", "ms", checkpoint_ms),
    Row("the same, every 200 steps", "%", derived_percent, must=3, at_most=True),
])
