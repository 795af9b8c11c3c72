"""Kills, freezes and restarts the processes of a job, and requires the undisturbed job's bytes.

A seed decides the variant of the job and its faults. Each fault waits for a moment in the lead's
log and then for a short delay, so a seed repeats closely, though not exactly.
"""

import argparse
import contextlib
import json
import random
import re
import sched
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness import DEADLINE_SECONDS, Job, synthetic_rows, training, write_table
from raw_peer import RawPeer, frame, hello

SHARDS, WORKERS = 2, 3  # A job with embedding tables draws its number of shards.
SILENCE_SECONDS = 0.4  # timeouts.worker
LATECOMER_SECONDS = 0.5
AMBUSH_TRIES = 30
EPOCH_ENDED = r"epoch (\d+) of"
LEAD = ("psd", 0)
WORKER_SEATS = [("worker", task) for task in range(WORKERS)]
# Methods of Run, and how often each is drawn.
ACTIONS = {"kill": 10, "ambush": 4, "terminate": 3, "pause": 4, "freeze": 2}

# Of each in a run, on average, or the faults are missing what they are meant to hit.
REQUIRED = {"faults in training": 2, "workers lost": 0.5, "takeovers": 0.5,
            "rollbacks": 0.5, "steps apart": 0.02, "faults in the ending": 0.3,
            "shards struck in the ending": 0.1}
RUNS_TO_JUDGE = 100  # Fewer can fall short by chance.
# The members of a result that tell who reached it, and how.
CIRCUMSTANCES = {"resumed_from", "steps_per_second", "cluster", "pushes", "task"}


def layers(**options):
    """Several chunks a shard, and time to die between the pushes to one shard and to the other."""
    hidden = [{"units": units, "activation": "relu", **options} for units in (64, 64, 64, 64, 128)]
    return hidden + [{"units": 1}]


BASE = {
    "model.layers": layers(),
    "optimizer.learning_rate": 0.002,
    "train.epochs": 30,
    "train.batch_size": 48,
    "train.history": "history.csv",
    "state": {"dir": "state", "every_steps": 25, "keep": 2},
    "timeouts": {"worker": SILENCE_SECONDS, "connect": DEADLINE_SECONDS / 2},
}
VARIANTS = {
    "plain": {},
    "bf16": {"cluster.compression": "bf16", "data.test": "data.csv"},
    "dropout": {"model.layers": layers(dropout=0.2), "sync.slots": 5,
                "optimizer.schedule": "cosine"},
    "validation": {"data.validation_split": 0.2, "data.test": "data.csv",
                   "sync.on_worker_loss": "wait"},
    # A job of more epochs would not log each, and the faults would all wait for its end.
    "early stopping": {"data.validation_split": 0.2, "data.test": "data.csv", "train.epochs": 100,
                       "train.early_stopping": {"patience": 8}},
    "clipped": {"optimizer.clip_norm": 0.05, "optimizer.schedule": "one_cycle",
                "optimizer.weight_decay": 0.01, "train.drop_last": True, "optimizer.groups": [
                    {"match": ["*.bias"], "weight_decay": 0, "learning_rate": 0.004}]},
    "plateau": {"data.validation_split": 0.2, "optimizer.schedule": "plateau",
                "optimizer.patience": 0, "optimizer.factor": 0.8},
    "split data": {"data.train": "part-{task}.csv"},
}
ROW_OPTIMIZERS = {"adagrad": 0.02, "rowwise_adagrad": 0.02, "sgd": 0.2, "adam": 0.005}
# A variant is a tuple of these names, whose changes add up. Where they clash, the first wins.
CHANGES = {
    **VARIANTS,
    # An epoch has 9 to 11 steps, so the rarer ids are admitted and expire again and again.
    "embeddings": {"data.train": "ids.csv", "data.test": "ids.csv", "model.embeddings": {
        "columns": ["user", "item"], "dim": 21, "interaction": "fm", "min_count": 2,
        "expire_steps": 6}},
    **{name: {"optimizer.embeddings": {"name": name, "learning_rate": rate}}
       for name, rate in ROW_OPTIMIZERS.items()},
}


def seats_of(shards):
    return [("psd", task) for task in range(shards)] + WORKER_SEATS


def write_ids(path, rows):
    """Puts a user and an item before each row. A few of them are common, and most are rare."""
    generator = random.Random(2)
    with path.open("w") as file:
        print("user,item,x0,x1,x2,x3,x4,y", file=file)
        for *features, label in rows:
            user, item = (int(count ** generator.random()) for count in (400, 60))
            print(f"u{user}", item, *features, label + user % 3 * (item % 2), sep=",", file=file)


def new_job(folder, variant, shards=SHARDS, circumstances=None):
    """Neither the shards nor the circumstances may change the result."""
    changes = dict(BASE)
    for name in reversed(variant):
        changes |= CHANGES[name]
    job = Job(folder, training(changes | (circumstances or {}), shards=shards, workers=WORKERS))
    rows = synthetic_rows(500)
    write_table(job.folder / "data.csv", rows)
    write_ids(job.folder / "ids.csv", rows)
    for task, part in enumerate([rows[:60], rows[60:200], rows[200:]]):
        write_table(job.folder / f"part-{task}.csv", part)
    return job


def products(job):
    return {"model": job.model(), "history": (job.folder / "history.csv").read_bytes()}


@dataclass
class Fault:
    """Moment 0 is the start; then come each epoch's end, the outcome and the first done."""
    moment: int
    delay: float
    action: str
    seats: list
    duration: float


@dataclass
class Plan:
    variant: tuple
    shards: int
    circumstances: dict
    faults: list
    order: list  # Of the seats, at the start.


def draw_faults(generator, epochs, all_seats):
    moments = [generator.randint(1, epochs - 1) for _ in range(generator.randint(2, 5))]
    for moment, chance in [(0, 0.2), (epochs, 0.3), (epochs + 1, 0.15), (epochs + 2, 0.1),
                           (moments[0], 0.4)]:
        if generator.random() < chance:
            moments.append(moment)
    faults = []
    for moment in sorted(moments):
        # Processes are then starting, or recovering from the fault before.
        unsettled = moment == 0 or (faults and faults[-1].moment == moment)
        action, = generator.choices(list(ACTIONS), ACTIONS.values())
        seats = WORKER_SEATS if action == "ambush" else all_seats
        everyone = action in ("kill", "terminate") and generator.random() < 0.1
        faults.append(Fault(
            moment, round(generator.uniform(0, 0.06 if unsettled else 0.004), 4), action,
            all_seats if everyone else [generator.choice(seats)],
            round(generator.uniform(0, 0.08) + 1.5 * SILENCE_SECONDS * (action == "freeze"), 3)))
    return faults


def are_apart(control):
    control.send(frame("request", op="status", id=1))
    shards = json.loads(control.expect("reply")["payload"])["shards"]
    return len({shard["step"] for shard in shards}) > 1


class Run:
    """Plays the faults, and is the supervisor that restarts whatever they end."""

    def __init__(self, job, epochs):
        self.job, self.epochs = job, epochs
        self.holders = {seat: [] for seat in seats_of(len(job.config["cluster"]["ps"]))}
        self.allowed = {}  # The exit statuses that are right for each process.
        self.struck = set()
        self.timers = sched.scheduler(time.monotonic)
        self.counts = Counter()

    def start(self, seat):
        role, task = seat
        process = (self.job.psd if role == "psd" else self.job.worker)(task)
        self.allowed[process] = {0}
        rivals = [other for other in self.holders[seat] if other.running]
        if rivals:
            for rival in [process, *rivals]:
                self.allowed[rival].add(4)
        self.holders[seat].append(process)

    def later(self, seconds, action, *arguments):
        self.timers.enter(seconds, 0, action, arguments)

    def restart(self, seat, process, seconds):
        if process.running:
            self.later(0.002, self.restart, seat, process, seconds)
        else:
            self.later(seconds, self.start, seat)

    def kill(self, seat, process, seconds):
        self.allowed[process].add(-signal.SIGKILL)
        process.signal(signal.SIGKILL)
        self.restart(seat, process, seconds)

    def ambush(self, seat, process, seconds):
        """Kills a worker, if possible when it has reached one shard and not the other."""
        lead = self.holders[LEAD][-1]
        if lead not in self.struck and "listening" in lead.out:
            # The lead hangs up if the job ends meanwhile.
            with contextlib.suppress(OSError, AssertionError), RawPeer(lead.address()) as control:
                control.send(hello())
                for _ in range(AMBUSH_TRIES):
                    process.thaw()
                    time.sleep(0.0003)
                    process.freeze()
                    if are_apart(control) and are_apart(control):
                        break
        self.kill(seat, process, seconds)

    def terminate(self, seat, process, seconds):
        if seat[0] == "worker":
            self.allowed[process] |= {128 + signal.SIGTERM, -signal.SIGTERM}
        elif "listening" not in process.out:
            self.allowed[process].add(-signal.SIGTERM)
        process.signal(signal.SIGTERM)
        self.restart(seat, process, seconds)

    def pause(self, seat, process, seconds):
        process.freeze()
        self.later(seconds, self.thaw, process)

    def freeze(self, seat, process, seconds):
        self.pause(seat, process, seconds)
        if seat[0] == "worker":
            self.start(seat)

    def thaw(self, process):
        process.thaw()
        self.struck.discard(process)

    def strike(self, fault):
        ending = self.moment() >= self.epochs
        for seat in fault.seats:
            targets = [it for it in self.holders[seat] if it.running and it not in self.struck]
            if targets:
                self.struck.add(targets[-1])
                getattr(self, fault.action)(seat, targets[-1], fault.duration)
                self.counts["faults"] += 1
                self.counts["faults in the ending"] += ending
                self.counts["shards struck in the ending"] += ending and seat[0] == "psd"
                self.counts["faults in training"] += fault.moment > 0 and not ending

    def moment(self):
        log = self.holders[LEAD][-1].log
        if "is done" in log or "finished earlier" in log:
            return self.epochs + 2
        if re.search(r"(finished|stopped early) at step", log):
            return self.epochs + 1
        return int(([0] + re.findall(EPOCH_ENDED, log))[-1])

    def wait_until(self, condition, what):
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not condition():
            self.timers.run(blocking=False)
            for process, allowed in self.allowed.items():
                if process.status not in {None, *allowed}:
                    self.job.fail(f"{process.log_path.stem} exited with {process.status}")
            if time.monotonic() > deadline:
                self.job.fail(f"hung, waiting for {what}")
            time.sleep(0.001)

    def wait(self, seconds, unless=lambda: False):
        end = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() >= end or unless(), "a timer")

    def is_over(self):
        return self.timers.empty() and not any(process.running for process in self.allowed)

    def may_be_late(self, seat):
        """Whether the lead could rightly have left without the process now in this seat."""
        role, task = seat
        excused = f"worker {task} never said" if role == "worker" else f"psd {task} was silent"
        return len(self.holders[seat]) > 1 or any(excused in it.log for it in self.holders[LEAD])

    def see_out(self):
        """A latecomer would wait for timeouts.connect, so the lead is started again to tell it."""
        while not self.is_over():
            self.wait_until(lambda: self.timers.empty() and not self.holders[LEAD][-1].running,
                            "the lead to exit")
            self.wait(LATECOMER_SECONDS, unless=self.is_over)
            left = [seat for seat, held in self.holders.items() if any(it.running for it in held)]
            if left and all(map(self.may_be_late, left)):
                self.counts["latecomers"] += 1
                if len(self.holders[LEAD]) > 30:
                    self.job.fail(f"{left} will not end")
                self.start(LEAD)

    def play(self, faults, order):
        for seat in order:
            self.start(seat)
        for fault in faults:
            self.wait_until(lambda: self.moment() >= fault.moment, fault)
            self.wait(fault.delay)
            self.strike(fault)
        self.see_out()

    def check(self, reference):
        for process, allowed in self.allowed.items():
            if process.status not in allowed:
                self.job.fail(f"{process.log_path.stem} exited with {process.status}")
        results = []
        for task in range(WORKERS):
            ended = [it.result() for it in self.holders["worker", task] if it.status == 0]
            if not ended:
                self.job.fail(f"no worker {task} saw the job end")
            results += ended
        for result in results:
            for key in reference["result"].keys() - CIRCUMSTANCES:
                if result[key] != reference["result"][key]:
                    self.job.fail(f"{key} is {result[key]}, not {reference['result'][key]}")
        for name, content in products(self.job).items():
            if content != reference[name]:
                self.job.fail(f"the {name} differs from the undisturbed job's")
        self.job.psctl("export", "stored.safetensors", "--offline").wait()
        if (self.job.folder / "stored.safetensors").read_bytes() != reference["model"]:
            self.job.fail("the last checkpoint holds other weights than the output")

        log = "".join(lead.log for lead in self.holders[LEAD])
        self.counts["takeovers"] = max(result["cluster"]["takeovers"] for result in results)
        self.counts["workers lost"] = log.count("its slots go to the others")
        self.counts["rollbacks"] = log.count("resuming from the checkpoint")
        self.counts["steps apart"] = len(set(re.findall(r"of step (\d+), which other shards", log)))
        self.counts["fenced"] = sum(process.status == 4 for process in self.allowed)


class Campaign:
    """Runs seeds, and adds up what they brought about."""

    def __init__(self, embeddings=None):
        """`embeddings` says whether the jobs have embedding tables. By default a third do."""
        self.embeddings = embeddings
        self.references = {}
        self.counts = Counter()

    def reference(self, variant):
        if variant not in self.references:
            with tempfile.TemporaryDirectory(prefix="psd-chaos-") as folder:
                with new_job(folder, variant) as job:
                    job.configure({"timeouts": None})
                    shards, workers = job.start()
                    result = job.finish(shards, workers)
                    if len(re.findall(EPOCH_ENDED, shards[0].log)) != result["epochs"]:
                        job.fail("the lead does not log every epoch, so faults cannot be aimed")
                    if (result["state"] == "early_stopped") != ("early stopping" in variant):
                        job.fail(f"the variant {variant!r} ends as {result['state']}")
                    self.references[variant] = {"result": result, **products(job)}
        return self.references[variant]

    def plan(self, seed):
        generator = random.Random(seed)
        variant, shards = (list(VARIANTS)[seed % len(VARIANTS)],), SHARDS
        circumstances = {"cluster.transport": generator.choice(["auto", "tcp"])}
        if self.embeddings or (self.embeddings is None and seed % 3 == 0):
            variant = ("embeddings", generator.choice(list(ROW_OPTIMIZERS)),
                       *(it for it in ("clipped", "early stopping") if generator.random() < 0.5))
            shards = generator.randint(1, 3)
            circumstances["state.every_steps"] = generator.choice([1, 4, 25])
        seats = seats_of(shards)
        faults = draw_faults(generator, self.reference(variant)["result"]["epochs"], seats)
        return Plan(variant, shards, circumstances, faults, generator.sample(seats, len(seats)))

    def run(self, seed):
        """Raises AssertionError on a failure, and then keeps the job's folder."""
        plan = self.plan(seed)
        reference = self.reference(plan.variant)
        folder = Path(tempfile.mkdtemp(prefix=f"psd-chaos-{seed}-"))
        try:
            with new_job(folder, plan.variant, plan.shards, plan.circumstances) as job:
                run = Run(job, reference["result"]["epochs"])
                run.play(plan.faults, plan.order)
                run.check(reference)
        except (AssertionError, OSError) as failure:  # The model may be missing.
            raise AssertionError("\n".join([
                str(failure), *map(str, plan.faults),
                f"seed {seed} failed ({', '.join(plan.variant)}; {plan.shards} shards, "
                f"{plan.circumstances}): {str(failure).splitlines()[0]}",
                f"its logs are in {folder}; again: make chaos SEED={seed} RUNS=1 "
                f"EMBEDDINGS={'yes' if 'embeddings' in plan.variant else 'no'}"])) from None
        shutil.rmtree(folder)
        self.counts.update(run.counts, runs=1)

    def too_few(self, runs):
        return [name for name, share in REQUIRED.items() if self.counts[name] < int(share * runs)]

    def __str__(self):
        return ", ".join(f"{name}: {count}" for name, count in sorted(self.counts.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="the first")
    parser.add_argument("--embeddings", choices=["yes", "no"],
                        help="only jobs with embedding tables, or only those without")
    options = parser.parse_args()
    print(f"seeds {options.seed} to {options.seed + options.runs - 1}", flush=True)
    campaign, failures = Campaign({"yes": True, "no": False}.get(options.embeddings)), 0
    for done, seed in enumerate(range(options.seed, options.seed + options.runs), 1):
        try:
            campaign.run(seed)
        except AssertionError as failure:
            failures += 1
            print(failure, flush=True)
        if done % 20 == 0 or done == options.runs:
            print(f"{done - failures} of {done} gave the same bytes; {campaign}", flush=True)
    too_few = campaign.too_few(options.runs) if options.runs >= RUNS_TO_JUDGE else []
    if too_few:
        print(f"too few {' and '.join(too_few)} to show anything")
    return 1 if failures or too_few else 0


if __name__ == "__main__":
    sys.exit(main())
