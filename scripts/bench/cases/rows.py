"""An embedding table that no one process could hold, beside one of a tenth of its rows."""

import filecmp
import json
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bench import procfs
from bench.case import MIB, Bench, Case, Failed, Formula, Row, Sample, Trials, figure
from bench.cluster import Cluster, polling

SHARDS, VICTIM = 4, 1
CAPPED = ["prlimit", f"--as={2 << 30}"]
ROW_BYTES = 4 * (16 + 1)  # The values, and the sum of rowwise_adagrad.
HALF_TURN, TURNS = 16, 21
FILL_STEPS = 7 * HALF_TURN  # An odd multiple puts each turn's checkpoint in its middle.
STEPS = FILL_STEPS + (TURNS + 1) * 2 * HALF_TURN + 3
IDLE_SECONDS = 0.1
OUTPUT = "model.safetensors"


class TableJob:
    """A job whose worker goes on only when it is told to, so that two can take turns."""

    def __init__(self, bench: Bench, stack: ExitStack, rows: int) -> None:
        self.rows, self.step = rows, 0
        self.cluster = stack.enter_context(Cluster(bench, {
            "cluster": {"ps": ["localhost:0"] * SHARDS, "worker": 1},
            "optimizer": {"embeddings": {"name": "rowwise_adagrad"}},
            "train": {"steps": STEPS, "batch_size": 1, "output": OUTPUT},
            "state": {"dir": "state", "every_steps": 2 * HALF_TURN, "every_seconds": "never"}}))
        self.shards = [self.cluster.start_shard(task, CAPPED) for task in range(SHARDS)]
        self.worker = self.cluster.start_client([*CAPPED, bench.build / "bench" / "rows-worker",
                                                 rows, FILL_STEPS, bench.size(8192, 64)])
        self.losses: dict[int, str] = {}

    def advance(self, steps: int) -> list[float]:
        """Returns each step's seconds. One that is done again must read the same rows."""
        since, self.step = time.monotonic(), self.step + steps
        self.worker.tell(str(self.step))
        self.worker.expect(f"^step {self.step}: ", since)
        # A slot that was dealt before a rollback reads zeros, so only a step's last run counts.
        runs = {step: rest for step, *rest
                in self.worker.findall(r"^step (\d+): (\d+) us, (.*)", since)}
        seconds = []
        for step, (microseconds, loss) in runs.items():
            if self.losses.setdefault(int(step), loss) != loss:
                raise Failed(f"step {step} first had {self.losses[int(step)]}, and then {loss}")
            seconds.append(int(microseconds) / 1e6)
        return seconds

    def settle(self) -> None:
        """Waits until the turn's checkpoint is committed, and any compaction is over."""
        for _ in polling(self.shards[0]):
            before = sum(procfs.cpu_seconds(shard.pid) for shard in self.shards)
            time.sleep(IDLE_SECONDS)
            used = sum(procfs.cpu_seconds(shard.pid) for shard in self.shards) - before
            checkpoint = json.loads(self.cluster.psctl("--json", "status"))["checkpoint"]
            if checkpoint["step"] == self.step - HALF_TURN and used < IDLE_SECONDS / 50:
                return
        raise self.shards[0].failure("did not finish writing its checkpoints")

    def fill(self) -> float:
        """Goes in stages, each within a deadline. A turn then stores the last new rows."""
        seconds = sum(sum(self.advance(HALF_TURN)) for _ in range(FILL_STEPS // HALF_TURN))
        self.settle()
        self.turn()
        return seconds

    def turn(self) -> dict[str, float]:
        """Some steps, a checkpoint, and as many steps again."""
        seconds = self.advance(2 * HALF_TURN)
        self.settle()
        files = (self.cluster.run_dir / "state").glob(f"step-{self.step - HALF_TURN:09}-*")
        return {"step": statistics.median(seconds[:HALF_TURN]), "longest": max(seconds[HALF_TURN:]),
                "written": sum(file.stat().st_size for file in files if ".tmp-" not in file.name)}

    def memory(self) -> dict[str, float]:
        resident = sum(procfs.resident_bytes(shard.pid) for shard in self.shards)
        return {"overhead": resident / self.rows - ROW_BYTES}

    def kill_and_resume(self) -> float:
        killed_at = time.monotonic()
        self.shards[VICTIM].kill()
        self.shards[VICTIM] = self.cluster.start_shard(VICTIM, CAPPED)
        self.shards[0].expect("resuming from the checkpoint", killed_at)
        if len(self.advance(2)) < HALF_TURN + 2:
            raise self.worker.failure("did not repeat the steps after the checkpoint")
        return time.monotonic() - killed_at

    def finish(self) -> dict[str, float]:
        started_at = time.monotonic()
        self.worker.tell(str(STEPS + 1))
        written_at, _ = self.shards[0].expect(f"wrote .*{OUTPUT}")
        ended_at = max(process.wait() for process in [self.worker, *self.shards])
        output, export = self.cluster.run_dir / OUTPUT, self.cluster.run_dir / "export.safetensors"
        self.cluster.psctl("export", str(export), "--offline", prefix=CAPPED)
        export_seconds = time.monotonic() - ended_at
        with output.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        if header["rows.keys"]["shape"] != [self.rows]:
            raise Failed(f"the output has {header['rows.keys']['shape']} rows, not {self.rows}")
        if not filecmp.cmp(output, export, shallow=False):
            raise Failed("psctl export differs from train.output")
        return {"output": written_at - started_at, "export": export_seconds,
                "peak": max(process.peak_bytes for process in [self.worker, *self.shards])}


def whole_life(bench: Bench) -> Sample:
    rows = bench.size(bench.table_rows, 20_000)
    with ExitStack() as stack:
        jobs = {"small": TableJob(bench, stack, max(rows // 10, 1)),
                "large": TableJob(bench, stack, rows)}
        figures = {name: {"rows": job.rows, "fill": job.fill()} for name, job in jobs.items()}
        turns = [{name: job.turn() for name, job in jobs.items()} for _ in range(TURNS)]
        for name, job in jobs.items():
            figures[name] |= {key: statistics.median(turn[name][key] for turn in turns)
                              for key in turns[0][name]}
            figures[name] |= job.memory() | {"resume": job.kill_and_resume()} | job.finish()
    return Sample({f"{name} {key}": value for name in jobs for key, value in figures[name].items()})


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    yield {"life": lambda: whole_life(bench)}


def growth(key: str) -> Formula:
    return lambda samples: (figure("life", f"large {key}")(samples)
                            / figure("life", f"small {key}")(samples))


def compared(label: str, unit: str, key: str, scale: float, must: float) -> list[Row]:
    return [Row(label, unit, figure("life", f"large {key}", scale)),
            Row("  with a tenth of the rows", unit, figure("life", f"small {key}", scale)),
            Row("  all / a tenth", "x", growth(key), must=must, at_most=True)]


CASE = Case("rows", f"rows of 16 under rowwise_adagrad, {SHARDS} shards of 2 GiB", trials, [
    Row("rows", "million", figure("life", "large rows", 1e-6)),
    Row("making them", "s", figure("life", "large fill")),
    Row("a row, beyond its 68 bytes", "bytes", figure("life", "large overhead"), must=32,
        at_most=True),
    Row("the largest process", "MiB", figure("life", "large peak", 1 / MIB)),
    *compared("a step", "ms", "step", 1000, must=1.3),
    # A pause that followed the table would be ten times as long.
    *compared("a checkpoint: longest step", "ms", "longest", 1000, must=2),
    *compared("a checkpoint: written", "MiB", "written", 1 / MIB, must=1.1),
    Row("kill -9 to the next step", "s", figure("life", "large resume")),
    Row("train.output", "s", figure("life", "large output")),
    Row("psctl export", "s", figure("life", "large export")),
], repeats=1)
