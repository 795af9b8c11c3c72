import contextlib
import tempfile

import pytest

from harness import Job, training
from machine import Machine, need


@pytest.fixture(scope="module")
def boot():
    """boot() gives a Machine, which ends with the module."""
    need("dpkg")
    with contextlib.ExitStack() as stack:
        def make(**options):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="psd-test-"))
            machine = Machine(stack.enter_context(Job(folder, training())), **options)
            stack.callback(machine.close)
            return machine
        yield make
