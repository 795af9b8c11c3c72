"""The hardware and software that a result was measured on."""

import os
import platform
import re
import time
from pathlib import Path

from bench.case import ROOT, Bench, Failed
from bench.process import run


def revision() -> str:
    try:
        return run(["git", "-C", ROOT, "describe", "--always", "--dirty"]).strip()
    except Failed:
        return "unknown"


def cpu_is(*marks: str) -> bool:
    """Each mark is a vendor's id or a feature's flag."""
    return set(marks) <= set(Path("/proc/cpuinfo").read_text().split())


def describe(bench: Bench) -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {
        "date": time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        "CPU": f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores",
        "memory": f"{memory_bytes / (1 << 30):.0f} GiB",
        "system": f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release()}",
        "TCP": Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip(),
        "limited links": f"{bench.link_mbit} Mbit/s, {bench.congestion}",
        "load before": f"{os.getloadavg()[0]:.2f}",
        "psd": f"{run([bench.build / 'psd', '--version']).split()[-1]} ({revision()})",
    }
