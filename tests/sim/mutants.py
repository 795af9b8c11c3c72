"""Plants one bug at a time in a scratch copy of the cores, and requires the simulator to see it.

With arguments, only the bugs whose description has all of them.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCHEDULES = 20000
SHARD, LEAD = "daemon/core/shard/", "daemon/core/lead/"
ROWS = SHARD + "rows/"

# What is wrong, where, the right code and the wrong code.
MUTANTS = [
    ("a second copy of a chunk counts", SHARD + "tally.c",
     "if (tally->pieces[row + slot].slots == 0)", ""),
    ("slots are not weighted by their rows", SHARD + "barrier.c",
     "tree_weight(tally->slices[slot].rows, rows)", "tree_weight(1, tally->needed)"),
    ("a worker adds up a run of slots that is no node of the tree", "common/client/core_push.c",
     "sum->begun & -sum->begun,", "sum->begun,"),
    ("a sum is weighted as its first slot is", SHARD + "tally.c",
     "piece.slots == 1 ? weights[to - row] : 1", "weights[to - row]"),
    ("a slot that comes after its sum counts again", SHARD + "tally.c",
     "tally->pieces[row + slot].slots = WITHIN_SUM;", ""),
    ("a stale push is applied", SHARD + "pushes.c",
     "push->step >= barrier->values.version", "true"),
    ("a dead worker's shared memory is still read", SHARD + "tally.c",
     "tally->origins[at].lender != sender", "true"),
    ("a worker reuses a buffer that psd still reads", "common/client/core_push.c",
     "delivery->unacknowledged = lends;", ""),
    ("a slot that reached the lead is never dealt again", LEAD + "dealer.c",
     "round_disown(slots_round(slots, step), task);",
     "if (step >= slots->versions[0] || step < 0) round_disown(slots_round(slots, step), task);"),
    ("a rollback forgets the optimizer's state", SHARD + "values.c",
     "with_state && i <", "!with_state && i <"),
    ("a checkpoint leaves out the best values", SHARD + "values.c",
     "!values->best ||", "true ||"),
    ("an update overtakes a checkpoint's copy", SHARD + "barrier.c",
     "values_preserve(&barrier->values, chunk);", ""),
    ("a second update overtakes the copy of the values", SHARD + "values.c",
     "values->version == to->id.step", "true"),
    ("updated state is copied again with the values", SHARD + "values.c",
     "copy->has[chunk] == COPIED_NOTHING", "true"),
    ("a checkpoint is committed when one shard has it", LEAD + "checkpoints.c",
     "shards_set_debt(checkpoints->shards, shard, OWES_CHECKPOINT, false);",
     "shards_set_all_debts(checkpoints->shards, OWES_CHECKPOINT, false);"),
    ("a partly applied step is saved", SHARD + "values.c",
     "&& values->written == 0", ""),
    ("a write is acknowledged before it is stored", LEAD + "requests.c",
     "request->after = requests->job->node->journal->recorded;", ""),
    ("a resent write is applied again", LEAD + "variables.c",
     "last && request->id == last_id", "false"),
    ("workers are released before the outcome is stored", "daemon/core/outcome.c",
     "outcome->stored_at = node->journal->recorded;", ""),
    ("async values are one step too old", "common/client/core_work.c",
     "replica->step >= task->base", "replica->step >= task->base - 1"),
    ("the loss of an extra worker aborts the job", LEAD + "members.c",
     "task >= members->regular || node->done[task]", "node->done[task]"),
    ("the first step waits for nobody", LEAD + "members.c",
     "MIN_OF(members->node->config->sync.min_workers, expected)", "MIN_OF(1, expected)"),
    ("a connection that drains in part gets no more values", "daemon/core/peers.c",
     "peer->congested = true;", "peer->congested = true; else peer->congested = false;"),
    ("a checkpoint from before the last validation is the final one", LEAD + "checkpoints.c",
     "checkpoints->kept_validated_step == checkpoints->progress->validated_step", "true"),
    ("the ending does without a checkpoint that could not be taken", LEAD + "job.c",
     "return !is_durable(job->node) ||",
     "return !is_durable(job->node) || job->checkpoints.spoilt_step != NEVER ||"),
    ("a stop with shards a step apart reports the lead's own step", LEAD + "job.c",
     "MAX_OF(job->slots.step, 0);", "MAX_OF(job->slots.versions[0], 0);"),
    ("a step that is saved again is read in its older state", LEAD + "recovery.c",
     "from.generation + 1 + recovery->generation % room;",
     "from.generation - 1 - recovery->generation % 1000;"),
    ("a checkpoint forgets the auc", LEAD + "progress.c",
     "number_or_nan(auc), auc != NULL", "NAN, auc != NULL"),
    ("a live history lands after the final one", LEAD + "live_history.c",
     "live->is_closed && !has_output", "live->is_closed"),
    ("the norm counts untrained variables", SHARD + "barrier.c",
     "barrier->plan->trained -", "barrier->declaration->total -"),
    ("the norm is of the last shard to report", LEAD + "round.c",
     "squares_root(&round->squares)", "squares_root(part)"),
    ("a ragged block's norm takes in what lies beyond it", "daemon/core/squares.c",
     "(blocks * LAYOUT_ALIGN - count) * sizeof *terms", "0"),
    ("a variable goes to the last group that matches", "common/job/groups.c",
     "size_t group = 0; group < config->group_count; group++) for (size_t i = 0; i < config",
     "size_t group = config->group_count; group-- > 0;) for (size_t i = 0; i < config"),
    ("a rollback forgets the plateau's factor", SHARD + "shard.c",
     "if (order->factor > 0)", "if (false)"),
    ("training begins before the frozen values are safe", LEAD + "job.c",
     "job->frozen.stage != FROZEN_SAFE", "false"),
    ("a finished job takes its lost output for granted", LEAD + "job.c",
     "!host->output_is_intact(host->context, declaration, outcome_digest(result))",
     "!host->output_is_intact(host->context, declaration, outcome_digest(result)) && false"),
    ("a takeover reads rows that its step has already changed", ROWS + "table.c",
     "trains && version < table->version;", "trains && version < table->version - 1;"),
    ("the undo map has a gradient for a key without a row", ROWS + "table.c",
     "memset(gradients[moving], 0, values_size(table));", ";"),
    ("a row that the version before still needs is swept", ROWS + "table.c",
     "*at), table->version - 1))", "*at), table->version))"),
    ("a look-up of the next version is answered from this one", ROWS + "lookups.c",
     "if (lookup->step > tables->version) {", "if (lookup->step > tables->version + 1) {"),
    ("an expired count still counts", ROWS + "table.c",
     "living(table, MAP_COUNTS, count_number, version);",
     "living(table, MAP_COUNTS, count_number, 0);"),
    ("the best rows expire while training goes on", ROWS + "table.c",
     "kind == MAP_ROWS && table->best != NO_BEST;", "false;"),
    ("a restore loses a best row that has since expired", ROWS + "table.c",
     "kind == MAP_BEST && !restore_logged_row(table, stored)", "false"),
    ("a slot's rows count once for each copy of it", SHARD + "tally.c",
     "if (is_new) tally->slots[slot].rows = own; else",
     "if (own && tally->slots[slot].rows) { own->next = tally->slots[slot].rows; } "
     "if (own) tally->slots[slot].rows = own; else"),
    ("a shard closes a step before a slot's rows are in", "common/client/core_push.c",
     "gradient->is_ended ? 0 : MAX_OF(first_final, 1);", "first_final;"),
    ("a record that a removal moves drops out of the delta", ROWS + "record_map.c",
     "swap_mark(map, number, last_changed);", "swap_mark(map, number, false);"),
    ("a delta rests on the checkpoint that was restored, not on the last", ROWS + "deltas.c",
     "tables->saved = id; tables->can_extend = true;",
     "if (!tables->can_extend) tables->saved = id; tables->can_extend = true;"),
    ("a new base has only the changed records", ROWS + "deltas.c",
     "record_map_mark_all(map_at(tables, map));", ";"),
    ("a restore forgets which rows were the best", ROWS + "deltas.c",
     "tables_set_versions(tables, id.step, best);",
     "tables_set_versions(tables, id.step, NO_BEST);"),
    ("a restore forgets the rows' optimizer state", ROWS + "table.c",
     "kind == MAP_ROWS && !with_state;", "kind == MAP_ROWS;"),
    ("the merge goes on without a shard's next rows", LEAD + "merge.c",
     "else if (rows_to_come(merge, shard) > 0)", "else if (false)"),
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
    chosen = [mutant for mutant in MUTANTS if all(word in mutant[0] for word in sys.argv[1:])]
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        for folder in ("common", "daemon", "scripts", "tests/sim"):
            shutil.copytree(ROOT / folder, tree / folder)
        shutil.copy(ROOT / "Makefile", tree)
        if simulate(tree).returncode != 0:
            sys.exit("the simulator fails with no bug planted")
        for bug, path, right, wrong in chosen:
            original = (tree / path).read_text()
            (tree / path).write_text(plant(original, right, wrong))
            finding = re.search(r"seed \d+ fails.*", simulate(tree).stderr)
            (tree / path).write_text(original)
            missed += not finding
            print(f"{bug}\n    {finding.group() if finding else 'NOT CAUGHT'}", flush=True)
    print(f"{len(chosen) - missed} passed, {missed} failed")
    return missed != 0


if __name__ == "__main__":
    sys.exit(main())
