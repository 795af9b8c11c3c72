"""A real torchrun as the launcher of the workers."""

import sys

import pytest

from faults import require
from harness import serving
from python_support import CLIENTS, ENVIRONMENT, needs_plain_library

pytest.importorskip("torch", reason="needs PyTorch: make test-torch")
pytestmark = needs_plain_library


def test_torchrun_starts_two_workers(make_job):
    unshare = ["unshare", "--net", "sh", "-ec"]  # torchrun's store listens on every interface.
    require("iproute2 and the privilege to make a network namespace", *unshare, "ip link set lo up")
    job = make_job(serving({"train": {"steps": 20, "batch_size": 32}}, workers=2))
    host = job.spawn("host", [*unshare, "ip link set lo up; echo up; exec sleep inf"])
    host.wait_log("up")
    there = ["nsenter", f"--target={host.pid}", "--net"]

    psd = job.psd(prefix=there)
    logging = ["--redirects=1", "--tee=1", "--log_dir=ranks"]  # Debian's fails on the defaults.
    job.spawn("torchrun", [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2",
                           "--master_addr=127.0.0.1", *logging, CLIENTS / "torch_models.py",
                           "assorted"],
              prefix=there, env={**ENVIRONMENT, "PSD_CONFIG": str(job.file)}).wait()
    assert "finished at step 20" in psd.wait().log
    assert "worker 0 is done" in psd.log and "worker 1 is done" in psd.log
