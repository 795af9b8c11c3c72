"""Makes psd_client, from this checkout and over the built library, importable here and in
children."""

import os
import sys

import pytest

from harness import BUILD, ROOT

PACKAGE = ROOT / "worker/python"
CLIENTS = ROOT / "tests/cluster/clients"
LIBRARY = BUILD / "libpsd.so.0"

os.environ["PSD_LIBRARY"] = str(LIBRARY)
sys.path.insert(0, str(PACKAGE))

ENVIRONMENT = {"PSD_LIBRARY": str(LIBRARY), "PYTHONPATH": str(PACKAGE), "OMP_NUM_THREADS": "1",
               "OPENBLAS_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}

needs_plain_library = pytest.mark.skipif(
    LIBRARY.exists() and any(mark in LIBRARY.read_bytes() for mark in (b"__asan_", b"__tsan_")),
    reason="a sanitized libpsd loads only into a sanitized program")


def python(job, *arguments, task=0):
    """Starts Python as a worker of the job."""
    return job.spawn(f"python-{task}", [sys.executable, *arguments],
                     env={**ENVIRONMENT, "PSD_CONFIG": str(job.file), "PSD_TASK": str(task)})
