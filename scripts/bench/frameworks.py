"""Finds the peers' interpreters, and runs the peers with their best known settings."""

import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from bench.case import ROOT, Bench, Sample, Skipped
from bench.machine import cpu_is
from bench.network import LOOPBACK, Host
from bench.process import Command, Process
from bench.workload import Workload

# Where an AMD processor has AVX-512, MKL multiplies at half the speed of OpenBLAS.
TORCH_PACKAGE = "pytorch=*=cpu_generic*" if cpu_is("AuthenticAMD", "avx512f") else "pytorch-cpu"
FRAMEWORKS = {"torch": ("TORCH_PYTHON", TORCH_PACKAGE),
              "tensorflow": ("TF_PYTHON", "tensorflow-cpu")}

# With pinning and SCHED_BATCH, these make the peers 1.5 to 2 times as fast as their defaults.
MALLOC_TUNING = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
TUNING = {**MALLOC_TUNING, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1",
          "OPENBLAS_NUM_THREADS": "1", "TF_ENABLE_ONEDNN_OPTS": "1"}
QUIET = {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "2"}
EXAMPLES = ROOT / "config" / "examples"


def import_variables(bench: Bench) -> dict[str, str]:
    """Lets an interpreter find the peers, the examples, psd_client and libpsd."""
    return {"PYTHONPATH": f"{ROOT / 'scripts'}:{EXAMPLES}:{ROOT / 'worker' / 'python'}",
            "PSD_LIBRARY": str(bench.build / "libpsd.so")}


# The network is ours alone, so any port below the ephemeral ones is free.
ports = itertools.cycle(range(20000, 30000))


def find_python(framework: str, build: Path) -> str | Skipped:
    variable, package = FRAMEWORKS[framework]
    if named := os.environ.get(variable):
        return shutil.which(named) or Skipped(f"{variable} is {named}, which is not a program")
    prefix = build / "bench" / "environments" / framework
    complete = prefix / ".complete"
    if not complete.exists():
        if not shutil.which("micromamba"):
            return Skipped(f"no {framework}: set {variable}, or put micromamba on PATH")
        print(f"bench: installing {package} from conda-forge in {prefix}", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        if subprocess.run(["micromamba", "create", "--yes", "--quiet", "--prefix", str(prefix),
                           "--override-channels", "--channel", "conda-forge", package, "numpy"],
                          stdout=sys.stderr).returncode:
            return Skipped(f"micromamba could not install {package}")
        complete.touch()
    return str(prefix / "bin" / "python")


def pinned(index: int) -> Command:
    cores = sorted(os.sched_getaffinity(0))
    return ["taskset", "--cpu-list", cores[index % len(cores)]]


def run_ranks(bench: Bench, command: Command, workers: int, hosts: Sequence[Host]) -> Sample:
    """Runs a rank on each host. Those after the workers are servers, which never end."""
    addresses = ",".join(f"{host.address}:{next(ports)}" for host in hosts)
    with ExitStack() as stack:
        ranks = [stack.enter_context(Process(
            f"rank {rank}",
            [*host.prefix, "chrt", "--batch", 0, *(pinned(rank) if rank < workers else []),
             *command, f"--rank={rank}", f"--workers={workers}", f"--addresses={addresses}"],
            {**TUNING, **QUIET, **import_variables(bench), "GLOO_SOCKET_IFNAME": host.device}))
            for rank, host in enumerate(hosts)]
        started_at = ranks[0].started_at
        ended_at = max(rank.wait() for rank in ranks[:workers])
    figures = ranks[0].result()
    versions = figures.pop("versions")
    figures.update(seconds=ended_at - started_at,
                   first_step_seconds=ranks[0].expect("^step 1 taken")[0] - started_at,
                   peak_bytes=sum(rank.peak_bytes for rank in ranks))
    return Sample(figures, versions=versions)


def ddp(bench: Bench, work: Workload, hosts: Sequence[Host] = ()) -> Sample:
    command = [bench.python("torch"), "-m", "bench.peers.torch_ddp", *work.peer_arguments()]
    return run_ranks(bench, command, work.workers, hosts or [LOOPBACK] * work.workers)


def tensorflow(bench: Bench, work: Workload) -> Sample:
    command = [bench.python("tensorflow"), "-m", "bench.peers.tf_sync", *work.peer_arguments()]
    return run_ranks(bench, command, work.workers, [LOOPBACK] * (work.workers + 1))
