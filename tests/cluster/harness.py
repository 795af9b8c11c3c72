"""Runs psd's real programs, with deadlines on every wait. Needs no pytest.

    with Job(folder, training(shards=2, workers=3)) as job:
        shards, workers = job.start()
        job.wait_status(lambda status: status["step"] > 5)
        workers[1].kill()
        digest = workers[0].result()["weights_digest"]

Programs come from $PSD_BUILD, or else ./build. A failed wait raises an AssertionError with the
logs. Leaving the block kills what still runs. It fails if a sanitizer has reported anything, or a
process died or was restarted with no fault to explain it, as recovery would otherwise hide a crash.
"""

import copy
import itertools
import json
import os
import random
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PSD_BUILD", ROOT / "build")).resolve()
FULL = os.environ.get("PSD_TEST_FULL") == "1"
DEADLINE_SECONDS = 90
ENDLESS = {"train.epochs": 10**9}

FOREIGN_VARIABLES = re.compile(
    r"PSD_|SLURM_|OMPI_|PMIX?_|LISTEN_|WATCHDOG_|TF_CONFIG$|RANK$|WORLD_SIZE$|JOB_COMPLETION_INDEX$"
    r"|NOTIFY_SOCKET$|(STATE|CREDENTIALS)_DIRECTORY$")
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")
RESTART = re.compile(r"^psd-launch: .*; restarting it\b.*", re.MULTILINE)
CRASH = re.compile(r"^psd-launch: .* was ended by SIG(?:SEGV|ABRT|BUS|FPE|ILL)\b.*", re.MULTILINE)

# The kernel kills a child when the thread that started it ends, so one lasting thread starts all.
DIE_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"]
STARTER = ThreadPoolExecutor(max_workers=1)


def changed(config, changes):
    """A copy of `config` with changes such as {"train.epochs": 3}. None removes a key."""
    config = copy.deepcopy(config)
    for path, value in (changes or {}).items():
        *parents, key = path.split(".")
        section = config
        for parent in parents:
            section = section.setdefault(parent, {})
        if value is None:
            section.pop(key, None)
        else:
            section[key] = copy.deepcopy(value)
    return config


def serving(changes=None, *, shards=1, workers=2):
    """A cluster that only serves shared variables and the done-counter."""
    cluster = {"ps": ["127.0.0.1:0"] * shards, "worker": workers, "address_dir": "run"}
    return changed({"job": "test", "cluster": cluster}, changes)


def training(changes=None, *, shards=1, workers=2):
    """A regression of 71 parameters on the table that Job writes: 5 epochs of 4 steps."""
    return changed({
        **serving(shards=shards, workers=workers),
        "model": {"layers": [{"units": 10, "activation": "tanh"}, {"units": 1}], "loss": "mse"},
        "optimizer": {"name": "adam", "learning_rate": 0.01},
        "data": {"train": "data.csv"},
        "train": {"epochs": 5, "batch_size": 16, "output": "model.safetensors"},
    }, changes)


def synthetic_rows(count=60, seed=1):
    """Rows of five features and a label that depends on them."""
    generator = random.Random(seed)
    features = ([generator.uniform(-1, 1) for _ in range(5)] for _ in range(count))
    return [[*x, x[0] + x[1] * x[2] + x[3] / 2 - x[4] / 4] for x in features]


def write_table(path, rows):
    """Writes CSV whose last column is y."""
    header = [f"x{column}" for column in range(len(rows[0]) - 1)] + ["y"]
    lines = [header] + [[f"{value:.9g}" for value in row] for row in rows]
    Path(path).write_text("".join(",".join(line) + "\n" for line in lines))


def read_safetensors(path):
    """Returns the tensors, by name, and the metadata."""
    content = Path(path).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    metadata = header.pop("__metadata__", {})
    types = {"F32": "<f4", "F64": "<f8", "I64": "<i8", "U8": "u1"}
    tensors = {}
    for name, entry in header.items():
        first, end = entry["data_offsets"]
        values = np.frombuffer(content[start + first:start + end], types[entry["dtype"]])
        tensors[name] = values.reshape(entry["shape"])
    return tensors, metadata


def write_safetensors(path, tensors):
    """Writes arrays, by name, as float32."""
    header, content = {}, b""
    for name, tensor in tensors.items():
        values = np.asarray(tensor, "<f4")
        header[name] = {"dtype": "F32", "shape": values.shape,
                        "data_offsets": [len(content), len(content) + values.nbytes]}
        content += values.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + content)


def clean_environment(additions=None):
    kept = {name: value for name, value in os.environ.items() if not FOREIGN_VARIABLES.match(name)}
    return {**kept, **(additions or {})}


class Process:
    """A child whose standard output and error go to NAME.out and NAME.log in the job's folder."""

    def __init__(self, job, name, command, *, prefix=(), env=None, cwd=None, pass_fds=()):
        self.job, self.name = job, name
        self.expected_signals = set()  # Add any that reaches it other than through this class.
        self.command = [str(word) for word in [*prefix, *command]]
        stem = job.folder / "logs" / f"{next(job.numbers):03}-{name}"
        self.out_path, self.log_path = Path(f"{stem}.out"), Path(f"{stem}.log")
        with self.out_path.open("wb") as out, self.log_path.open("wb") as log:
            self.popen = STARTER.submit(
                subprocess.Popen, DIE_WITH_PARENT + self.command, stdin=subprocess.DEVNULL,
                stdout=out, stderr=log, cwd=cwd or job.folder, env=clean_environment(env),
                pass_fds=pass_fds, start_new_session=True).result()
        self.pid = self.popen.pid

    @property
    def out(self):
        return self.out_path.read_text(errors="replace")

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def signal(self, number):
        self.expected_signals.add(number)
        self.popen.send_signal(number)

    def kill(self):
        """Kills the process and its group, and returns once the process is gone."""
        if self.running:
            self.expected_signals.add(signal.SIGKILL)
            os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()

    def freeze(self):
        """Returns once the process has stopped, or ended."""
        self.signal(signal.SIGSTOP)
        if self.running:
            os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def wait(self, status=0, seconds=DEADLINE_SECONDS):
        """Waits for an exit with `status`, or with any if that is None. Returns the process."""
        self.job.wait_until(lambda: not self.running, f"{self.name} to exit", seconds)
        if status not in (None, self.status):
            self.job.fail(f"{self.name} exited with {self.status}, not {status}")
        if status is not None and status < 0:
            self.expected_signals.add(-status)
        return self

    @property
    def status(self):
        """None while it runs, and minus the signal's number if one killed it."""
        return self.popen.poll()

    def result(self, status=0, seconds=DEADLINE_SECONDS):
        """Waits for the exit, and returns the last line of output as JSON."""
        return json.loads(self.wait(status, seconds).out.splitlines()[-1])

    def wait_log(self, pattern, seconds=DEADLINE_SECONDS):
        """Waits for a regular expression on standard output or error, and returns the match."""
        def search():
            was_running = self.running
            match = re.search(pattern, self.out + self.log, re.MULTILINE)
            if not match and not was_running:
                self.job.fail(f"{self.name} exited without saying {pattern!r}")
            return match
        return self.job.wait_until(search, f"{self.name} to say {pattern!r}", seconds)

    def error(self, status):
        """Waits for an exit with `status`, and returns its last message, which it gave once."""
        message = self.wait(status).log.splitlines()[-1].partition(": ")[2]
        if self.log.count(message) != 1:
            self.job.fail(f"{self.name} repeated its error")
        return message

    def address(self):
        """Waits until a psd listens, and returns HOST:PORT."""
        return self.wait_log(r"^listening (\S+)\n")[1]


class Job:
    """A folder with job.yaml and data.csv, and the processes started in it.

    The methods that start one take further arguments for the program, and these options:
    prefix, such as ["ip", "netns", "exec", NAME]; env, variables to add; cwd; pass_fds; and
    changes, as for changed(), which only that process sees.
    """

    def __init__(self, folder, config):
        self.folder = Path(folder).resolve()
        self.file = self.folder / "job.yaml"
        self.processes = []
        self.restarts_expected = 0
        self.numbers = itertools.count()
        self.config = config
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)
        write_table(self.folder / "data.csv", synthetic_rows())
        self.configure({})

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        for process in self.processes:
            process.kill()
        for log in self.folder.rglob("*.log"):
            text = log.read_text(errors="replace")
            if SANITIZER_REPORT.search(text):
                raise AssertionError(f"a sanitizer reported in {log}:\n{text}")
        self.check_deaths()

    def expect_restarts(self, count):
        """Declares that the test's own faults will make psd-launch restart so many processes."""
        self.restarts_expected += count

    def check_deaths(self):
        for process in self.processes:
            if process.status < 0 and -process.status not in process.expected_signals:
                self.fail(f"{process.name} died of signal {-process.status}, which the test did "
                          f"not send; its log:\n{process.log}")
        logs = "\n".join(process.log for process in self.processes if process.log_path.exists())
        restarts = RESTART.findall(logs)
        if len(restarts) > self.restarts_expected:
            self.fail(f"expect_restarts() explains {self.restarts_expected} of these: {restarts}")
        if crash := CRASH.search(logs):
            self.fail(f"a launched process crashed: {crash[0]}")

    def configure(self, changes):
        """Rewrites the cluster file."""
        self.config = changed(self.config, changes)
        self.file.write_text(json.dumps(self.config, indent=1))

    def spawn(self, name, command, **options):
        """Starts any command."""
        process = Process(self, name, command, **options)
        self.processes.append(process)
        return process

    def program(self, program, *arguments, task=None, changes=None, **options):
        """Starts one of psd's programs on this job's file."""
        words = ["-c", self.file] + ([] if task is None else ["--task", task])
        for key, value in (changes or {}).items():
            words += ["--set", f"{key}={json.dumps(value)}"]
        name = program if task is None else f"{program}-{task}"
        return self.spawn(name, [BUILD / program, *words, *arguments], **options)

    def psd(self, task=0, *arguments, **options):
        return self.program("psd", *arguments, task=task, **options)

    def worker(self, task=0, *arguments, **options):
        return self.program("psd-worker", "train", "--json", *arguments, task=task, **options)

    def psctl(self, *arguments, **options):
        return self.program("psctl", *arguments, **options)

    def launch(self, *arguments, **options):
        return self.program("psd-launch", "--json", *arguments, **options)

    def start_shards(self, *arguments, **options):
        """Starts every shard, and returns them once they listen."""
        count = len(self.config["cluster"]["ps"])
        shards = [self.psd(task, *arguments, **options) for task in range(count)]
        for shard in shards:
            shard.address()
        return shards

    def start_workers(self, *arguments, **options):
        workers = self.config["cluster"]["worker"]
        count = workers if isinstance(workers, int) else len(workers)
        return [self.worker(task, *arguments, **options) for task in range(count)]

    def start(self, **options):
        """Starts the whole cluster, and returns its shards and its workers."""
        return self.start_shards(**options), self.start_workers(**options)

    def finish(self, shards, workers, seconds=DEADLINE_SECONDS):
        """Waits for all of them to exit with 0, and returns the first worker's result."""
        for process in [*workers, *shards]:
            process.wait(0, seconds)
        return workers[0].result()

    def run(self, seconds=DEADLINE_SECONDS, **options):
        """Runs the whole cluster to its end, and returns worker 0's result."""
        return self.finish(*self.start(**options), seconds)

    def ask(self, *arguments, **options):
        """Runs psctl, which must succeed, and returns its answer."""
        return self.psctl("--json", *arguments, **options).result()

    def status(self, **options):
        return self.ask("status", **options)

    def wait_status(self, condition, seconds=DEADLINE_SECONDS, **options):
        """Waits for a status that meets the condition, and returns it."""
        def poll():
            psctl = self.psctl("--json", "status", **options)
            status = psctl.result(0, seconds)
            return status if condition(status) else None
        return self.wait_until(poll, "a status", seconds)

    def wait_step(self, step, **options):
        return self.wait_status(lambda status: status["step"] >= step, **options)

    def wait_worker(self, task, *states):
        """Waits until the lead shows that worker in one of the states."""
        return self.wait_status(lambda status: status["workers"][task]["state"] in states)

    def wait_joined(self, task):
        """Waits until that worker has declared its model, so that the job waits only for others."""
        return self.wait_status(lambda status: f"worker {task}" not in status["waiting_for"])

    def wait_until(self, condition, what="a condition", seconds=DEADLINE_SECONDS):
        """Waits for `condition` to return something true, and returns that."""
        deadline, pause = time.monotonic() + seconds, 0.001
        while not (value := condition()):
            if time.monotonic() > deadline:
                self.fail(f"waited {seconds} s for {what}")
            time.sleep(pause)
            pause = min(pause * 1.3, 0.05)
        return value

    def model(self):
        """The bytes of the trained model's file."""
        return (self.folder / self.config["train"]["output"]).read_bytes()

    def weights(self):
        return read_safetensors(self.folder / self.config["train"]["output"])[0]

    def logs(self):
        """The end of each process's output; of the psctl runs, only the last."""
        controls = [process for process in self.processes if process.name.startswith("psctl")]
        others = [process for process in self.processes if process not in controls]
        return "\n".join(
            f"--- {' '.join(process.command)} (status {process.status})\n"
            + "\n".join((process.log + process.out).splitlines()[-25:])
            for process in others[-20:] + controls[-1:])

    def fail(self, message):
        raise AssertionError(f"{message}\n{self.logs()}")
