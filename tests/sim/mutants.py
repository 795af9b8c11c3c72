"""Plants one bug at a time in a scratch copy of the cores, and requires the simulator to see it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCHEDULES = 20000

# What is wrong, where, the right code and the wrong code.
MUTANTS = [
    ("a second copy of a chunk counts", "daemon/core/barrier.c",
     "&& !tally->pieces[at]", ""),
    ("slots are not weighted by their rows", "daemon/core/barrier.c",
     "(double)tally->slices[slot].rows / (double)rows", "1.0 / tally->needed"),
    ("a stale push is applied", "daemon/core/pushes.c",
     "message->step >= barrier->values.version && !is_over(server)", "!is_over(server)"),
    ("a dead worker's shared memory is still read", "daemon/core/barrier.c",
     "copied && copy_loans(barrier, tally, sender)", "copied || copy_loans(barrier, tally, 0)"),
    ("a worker reuses a buffer that psd still reads", "common/client/core_push.c",
     "delivery->unacknowledged = lends;", ""),
    ("a slot that reached the lead is never dealt again", "daemon/core/scheduler.c",
     "disown(server, scheduler_round(server, step), task);",
     "if (step >= steps_closed(server) || step < 0) "
     "disown(server, scheduler_round(server, step), task);"),
    ("a rollback forgets the optimizer's state", "daemon/core/values.c",
     "with_state && i <", "!with_state && i <"),
    ("a checkpoint leaves out the best values", "daemon/core/values.c",
     "!values->best ||", "true ||"),
    ("a checkpoint is committed when one shard has it", "daemon/core/checkpoints.c",
     "if (--checkpoints->owed == 0)", "if ((checkpoints->owed = 0) == 0)"),
    ("a partly applied step is saved", "daemon/core/orders.c",
     "|| values->written > 0", ""),
    ("a write is acknowledged before it is stored", "daemon/core/requests.c",
     "request->after = server->ledger.recorded;", ""),
    ("a resent write is applied again", "daemon/core/shared.c",
     "last && request->id == last_id", "false"),
    ("workers are released before the outcome is stored", "daemon/core/outcome.c",
     "server->outcome.after = server->ledger.recorded;", ""),
    ("async values are one step too old", "common/client/core_work.c",
     "replica->step >= task->base", "replica->step >= task->base - 1"),
    ("the first step waits for nobody", "daemon/core/members.c",
     "MIN_OF(server->config->sync.min_workers, expected)", "MIN_OF(1, expected)"),
    ("a connection that drains in part gets no more values", "daemon/core/peers.c",
     "peer->congested = true;", "peer->congested = true; else peer->congested = false;"),
]


def plant(text, right, wrong):
    pattern = r"\s*".join(map(re.escape, right.split()))
    planted, count = re.subn(pattern, lambda _: wrong, text)
    if count != 1:
        sys.exit(f"`{right}` stands {count} times in its file; update this list")
    return planted


def simulate(tree):
    subprocess.run(["make", "-s", f"-j{os.cpu_count()}", "BUILD=build", "CFLAGS=-O1 -w",
                    "build/tests/sim"], cwd=tree, check=True, env={"PATH": os.environ["PATH"]})
    return subprocess.run([tree / "build/tests/sim", "1", str(SCHEDULES)], text=True,
                          capture_output=True)


def main():
    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        for folder in ("common", "daemon", "scripts", "tests/sim"):
            shutil.copytree(ROOT / folder, tree / folder)
        shutil.copy(ROOT / "Makefile", tree)
        if simulate(tree).returncode != 0:
            sys.exit("the simulator fails with no bug planted")
        for bug, path, right, wrong in MUTANTS:
            original = (tree / path).read_text()
            (tree / path).write_text(plant(original, right, wrong))
            finding = re.search(r"seed \d+ fails.*", simulate(tree).stderr)
            (tree / path).write_text(original)
            missed += not finding
            print(f"{bug}\n    {finding.group() if finding else 'NOT CAUGHT'}", flush=True)
    print(f"{len(MUTANTS) - missed} passed, {missed} failed")
    return missed != 0


if __name__ == "__main__":
    sys.exit(main())
