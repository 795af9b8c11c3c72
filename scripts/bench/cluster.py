"""Runs psd jobs: through psd-launch, or by hand where a trial must place or kill a process."""

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bench import procfs
from bench.case import Bench, Failed, Sample
from bench.network import Host
from bench.process import DEADLINE_SECONDS, Command, Process, run
from bench.workload import Job

FIRST_STEP = r"step 1 of \d+ taken"


def to_sample(result: Any, **figures: float) -> Sample:
    if result["state"] != "finished" or not result.get("steps_per_second"):
        raise Failed(f"the job gave no rate: {json.dumps(result)}")
    figures["rate"] = result["steps_per_second"]
    for name in ("accuracy", "auc"):
        if result.get(f"test_{name}") is not None:
            figures[name] = result[f"test_{name}"]
    return Sample(figures, result["cluster"]["slots"])


class Cluster:
    """One job in a run directory of its own. Leaving the `with` block ends and removes it all."""

    def __init__(self, bench: Bench, job: Job | Path, overrides: list[str] = []) -> None:
        self._stack = ExitStack()
        self._build = bench.build
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(dir=bench.scratch))
        self.run_dir = Path(folder)
        self._file = job if isinstance(job, Path) else self.run_dir / "bench.yaml"
        if not isinstance(job, Path):
            self._file.write_text(json.dumps(job))
        self._flags = ["-c", str(self._file), "--run-dir", folder]
        for override in overrides + bench.overrides:
            self._flags += ["--set", override]

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def launch(self, worker: Command = (), variables: dict[str, str] = {}) -> Process:
        command: Command = [self._build / "psd-launch", *self._flags, "--json",
                            *(["--", *worker] if worker else [])]
        launcher = Process("psd-launch", command, variables, own_session=True)
        return self._stack.enter_context(launcher)

    def start_shard(self, task: int, prefix: Command = ()) -> Process:
        command: Command = [*prefix, self._build / "psd", *self._flags, "--task", task]
        shard = self._stack.enter_context(Process(f"psd {task}", command))
        shard.expect("^listening ")
        return shard

    def start_worker(self, task: int, prefix: Command = ()) -> Process:
        command: Command = [*prefix, self._build / "psd-worker", "train", *self._flags,
                            "--task", task, "--json"]
        return self._stack.enter_context(Process(f"worker {task}", command))

    def start_client(self, command: Command) -> Process:
        """Starts a program on libpsd as worker 0. It does not see the overrides."""
        variables = {"PSD_CONFIG": str(self._file), "STATE_DIRECTORY": str(self.run_dir)}
        return self._stack.enter_context(Process("worker 0", command, variables, takes_input=True))

    def psctl(self, *arguments: str, prefix: Command = ()) -> str:
        return run([*prefix, self._build / "psctl", *self._flags, *arguments])

    def start_psctl(self, *words: str) -> Process:
        command: Command = [self._build / "psctl", *self._flags, *words]
        return self._stack.enter_context(Process("psctl", command))

    def status(self) -> Any:
        return json.loads(self.psctl("status", "--json"))

    def step(self) -> int:
        return int(self.psctl("get", "global_step"))

    def check(self) -> Any:
        return json.loads(run([self._build / "psd", *self._flags, "--check", "--json"]))


def train(bench: Bench, job: Job) -> Sample:
    """Times a whole job as a user runs it."""
    with Cluster(bench, job) as cluster:
        return time_launch(cluster.launch())


def train_on_hosts(bench: Bench, job: Job, shards: list[Host], workers: list[Host],
                   tls: bool) -> Sample:
    key = bench.scratch / "key"
    if not key.exists():
        run([bench.build / "psctl", "keygen", key])
    job = {**job, "cluster": {**job["cluster"], "ps": [f"{host.address}:0" for host in shards]},
           "security": {"key_file": str(key)} if tls else {"insecure": True}}
    with Cluster(bench, job) as cluster:
        for task, host in enumerate(shards):
            cluster.start_shard(task, host.prefix)
        started = [cluster.start_worker(task, host.prefix) for task, host in enumerate(workers)]
        return to_sample(started[0].result())


def time_launch(launcher: Process) -> Sample:
    return to_sample(launcher.result(), seconds=launcher.wait() - launcher.started_at,
                     first_step_seconds=launcher.expect(FIRST_STEP)[0] - launcher.started_at)


def measure_memory(bench: Bench, job: Job) -> Sample:
    """Sums the peaks of all that runs during training. The polling spoils the run's timing."""
    with Cluster(bench, job) as cluster:
        launcher = cluster.launch()
        launcher.expect(FIRST_STEP)
        peaks = dict.fromkeys(procfs.session_members(launcher.pid), 0)
        for _ in polling(launcher):
            peaks = {pid: max(peak, procfs.peak_bytes(pid)) for pid, peak in peaks.items()}
        launcher.wait()
        others = 3  # The lead, the launcher and its guard.
        if sum(peak > 0 for peak in peaks.values()) < job["cluster"]["worker"] + others:
            raise Failed("the job ended before its memory could be read")
        return Sample({"peak_bytes": sum(peaks.values())})


def polling(process: Process, interval_seconds: float = 0.001) -> Iterator[None]:
    """Yields again and again, until the process ends or the deadline passes."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while process.ended_at is None and time.monotonic() < deadline:
        yield
        time.sleep(interval_seconds)
