"""Started with descriptors 0 to 2 closed, no program gives their numbers to a file or a socket."""

import os

import pytest

from harness import ENDLESS, training


def standard_descriptors(process):
    return [os.readlink(f"/proc/{process.pid}/fd/{fd}") for fd in range(3)]


def closing(redirections):
    return ["sh", "-c", f'exec "$@" {redirections}', "sh"]


@pytest.mark.parametrize("redirections", ["<&- >&- 2>&-", "2>&-"])
def test_no_log_lands_in_a_file_or_a_socket(make_job, redirections):
    job = make_job(training({**ENDLESS, "state.dir": "state"}, workers=1))
    prefix = closing(redirections)
    shard, worker = job.psd(prefix=prefix), job.program("psd-worker", "train", prefix=prefix)
    job.wait_step(1)
    for process in shard, worker:
        assert set(standard_descriptors(process)) <= {"/dev/null", str(process.out_path)}
    job.psctl("stop", prefix=prefix).wait(None)
    worker.wait()
    shard.wait()
    assert (job.folder / "state/psd.shard-0.lock").read_bytes() == b""
    assert job.model()


def test_psctl_gives_no_socket_a_standard_descriptor(make_job):
    job = make_job(training())
    shard, = job.start_shards()
    shard.freeze()
    psctl = job.psctl("status", prefix=closing("<&- >&- 2>&-"))

    def has_dialled():
        try:
            return any(os.readlink(entry).startswith("socket:")
                       for entry in os.scandir(f"/proc/{psctl.pid}/fd"))
        except FileNotFoundError:
            return False
    job.wait_until(has_dialled, "psctl to dial")
    assert standard_descriptors(psctl) == ["/dev/null"] * 3
