"""Child processes whose output and end are timed, and which never outlive their trial."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from bench import procfs
from bench.case import Failed

DEADLINE_SECONDS = 120
FOREIGN_VARIABLES = ("PSD_", "TF_CONFIG", "SLURM_", "OMPI_", "PMI", "RANK", "JOB_COMPLETION_INDEX",
                     "STATE_DIRECTORY")

Command = Sequence[str | Path | int]


def run(command: Command) -> str:
    """Runs a short command, and returns its standard output."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, env=environment({}),
                              timeout=DEADLINE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failed(f"{words[0]}: {error}") from error
    if done.returncode:
        raise Failed(f"{' '.join(words)}: status {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    ours = {k: v for k, v in os.environ.items() if not k.startswith(FOREIGN_VARIABLES)}
    return {**ours, **extra}


class Process:
    """Is killed on leaving the `with` block; with `own_session`, so is all that it started.

    Linux may schedule each session as a group, so the processes of one job always share one.
    Times are time.monotonic(). Nothing polls, so watching a process takes no CPU from it.
    """

    def __init__(self, name: str, command: Command, variables: Mapping[str, str] = {},
                 own_session: bool = False, takes_input: bool = False) -> None:
        self.name = name
        self.lines: list[tuple[float, str]] = []
        self.ended_at: float | None = None
        self.peak_bytes = 0  # Known at the end, and never below the driver's own size.
        self._own_session = own_session
        self._changed = threading.Condition()
        self.started_at = time.monotonic()
        self._child = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", "--", *map(str, command)],
            stdin=subprocess.PIPE if takes_input else subprocess.DEVNULL, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT, text=True, errors="replace", env=environment(variables),
            start_new_session=own_session)
        self.pid = self._child.pid
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _read(self) -> None:
        assert self._child.stdout
        with self._child.stdout as output:
            for line in output:
                with self._changed:
                    self.lines.append((time.monotonic(), line.rstrip()))
                    self._changed.notify_all()
        _, status, usage = os.wait4(self.pid, 0)
        with self._changed:
            self._child.returncode = os.waitstatus_to_exitcode(status)
            self.peak_bytes = usage.ru_maxrss * 1024
            self.ended_at = time.monotonic()
            self._changed.notify_all()

    def failure(self, what: str) -> Failed:
        last_lines = "".join(f"\n    {line}" for _, line in self.lines[-12:])
        return Failed(f"{self.name} {what}{last_lines}")

    def expect(self, pattern: str, since: float = 0) -> tuple[float, re.Match[str]]:
        """Waits for the first matching line that came at or after `since`, and says when it did."""
        deadline, seen = time.monotonic() + DEADLINE_SECONDS, 0
        with self._changed:
            while True:
                for at, line in self.lines[seen:]:
                    if at >= since and (match := re.search(pattern, line)):
                        return at, match
                seen = len(self.lines)
                if self.ended_at is not None:
                    raise self.failure(f"ended without printing /{pattern}/")
                if not self._changed.wait(deadline - time.monotonic()):
                    raise self.failure(f"did not print /{pattern}/ in {DEADLINE_SECONDS} s")

    def findall(self, pattern: str, since: float) -> list[tuple[str, ...]]:
        """The groups of each matching line that has come at or after `since`."""
        return [match.groups() for at, line in self.lines
                if at >= since and (match := re.search(pattern, line))]

    def tell(self, line: str) -> None:
        assert self._child.stdin
        os.write(self._child.stdin.fileno(), f"{line}\n".encode())

    def wait(self) -> float:
        """Waits for status 0, and says when it came."""
        self._reader.join(DEADLINE_SECONDS)
        if self.ended_at is None:
            raise self.failure(f"did not end in {DEADLINE_SECONDS} s")
        if self._child.returncode:
            raise self.failure(f"ended with status {self._child.returncode}")
        return self.ended_at

    def result(self) -> Any:
        """Waits for the end, and returns the line of JSON that the process printed."""
        self.wait()
        return json.loads(self.expect(r'^\{".*\}$')[1].group())

    def signal(self, number: signal.Signals) -> None:
        if self.ended_at is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        while self._own_session and (members := procfs.session_members(self.pid)):
            for pid in members:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)
        self._reader.join()
