import contextlib
import itertools
import tempfile
from pathlib import Path

import pytest

from harness import Job


@contextlib.contextmanager
def job_maker():
    with tempfile.TemporaryDirectory(prefix="psd-test-") as root, contextlib.ExitStack() as jobs:
        numbers = itertools.count()
        yield lambda config: jobs.enter_context(Job(Path(root) / str(next(numbers)), config))


@pytest.fixture
def make_job():
    """make_job(config) gives a Job in a folder of its own. Both end with the test."""
    with job_maker() as make:
        yield make


@pytest.fixture(scope="module")
def make_module_job():
    """The same, for a job that a module's tests share."""
    with job_maker() as make:
        yield make
