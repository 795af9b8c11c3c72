"""What Linux says about a running process. One that has gone gives an empty answer."""

import os
import re
import time

CPUCLOCK_SCHED = 2


def read(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", errors="replace") as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def session_members(session: int) -> list[int]:
    members = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        fields = read(pid, "stat").rpartition(")")[2].split()
        if fields and fields[0] != "Z" and int(fields[3]) == session:
            members.append(pid)
    return members


def arguments(pid: int) -> list[str]:
    return read(pid, "cmdline").split("\0")


def status_bytes(pid: int, name: str) -> int:
    match = re.search(rf"^{name}:\s*(\d+) kB", read(pid, "status"), re.MULTILINE)
    return int(match[1]) * 1024 if match else 0


def peak_bytes(pid: int) -> int:
    return status_bytes(pid, "VmHWM")


def resident_bytes(pid: int) -> int:
    return status_bytes(pid, "VmRSS")


def cpu_seconds(pid: int) -> float:
    """All threads' time, from the clock of clock_getcpuclockid(3). Raises OSError if it is gone."""
    return time.clock_gettime(~pid << 3 | CPUCLOCK_SCHED)
