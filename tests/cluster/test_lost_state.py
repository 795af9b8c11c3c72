"""An acknowledged write is never lost in silence, and a crash is never taken for such a loss."""

import shutil
import signal

import pytest

from faults import STORED, endless, wait_ready
from harness import serving, training

COUNTER = {**STORED, "variables": {"a": 0}, "shutdown": "never", "timeouts.connect": 2}
JOURNAL = "state/journal.shard-0.sqlite"


@pytest.fixture
def job(make_job):
    """A running psd that has acknowledged three writes."""
    job = make_job(serving(COUNTER))
    job.shard, = job.start_shards()
    assert [job.ask("add", "a", 1) for _ in range(3)] == [1, 2, 3]
    return job


def test_a_cut_log_stops_psd_until_the_loss_is_accepted(job):
    job.shard.kill()
    log = job.folder / f"{JOURNAL}-wal"
    log.write_bytes(log.read_bytes()[:-1])
    assert "has lost the last 1 of 3 acknowledged commits" in job.psd().error(1)
    (job.folder / f"{JOURNAL}.tally").unlink()
    job.start_shards()
    assert job.ask("get", "a") == 2


def test_a_reset_clears_a_loss(job):
    job.shard.kill()
    (job.folder / f"{JOURNAL}-wal").unlink()
    job.psd().wait(1)
    job.psctl("reset").wait()
    job.start_shards()
    assert job.ask("get", "a") == 0


def replace(state):
    state.rename(state.with_name("moved"))
    shutil.copytree(state.with_name("moved"), state)


@pytest.mark.parametrize("harm, fate", [(shutil.rmtree, "removed"), (replace, "replaced")])
def test_no_write_is_acknowledged_once_the_folder_is_gone(job, harm, fate):
    state = job.folder / "state"
    harm(state)
    before = {path: path.read_bytes() for path in state.glob("*")}
    psctl = job.psctl("add", "a", 1)
    assert f"was {fate} while psd ran" in job.shard.wait(1).log
    assert psctl.wait(None).status != 0
    assert {path: path.read_bytes() for path in state.glob("*")} == before


def test_a_removal_is_said_even_if_nothing_more_is_written(job):
    shutil.rmtree(job.folder / "state")
    job.shard.signal(signal.SIGTERM)
    assert "was removed while psd ran" in job.shard.wait(None).log


def test_a_checkpoint_does_not_make_the_folder_again(make_job):
    job = make_job(endless({**STORED, "state.every_steps": 10**8}))
    shards, workers = job.start()
    wait_ready(job)
    job.ask("save")
    (job.folder / "state").rename(job.folder / "moved")
    assert "state directory is gone" in job.psctl("save").wait(1).log
    for process in shards + workers:
        assert "state directory is gone" in process.wait(1).log
    assert not (job.folder / "state").exists()


def test_a_first_write_does_not_go_into_another_folder(make_job):
    job = make_job(serving({**STORED, "variables": {"a": 0}, "timeouts.connect": 1}))
    shard, = job.start_shards()
    job.ask("get", "a")
    (job.folder / "state").rename(job.folder / "moved")
    (job.folder / "state").mkdir()
    assert job.psctl("add", "a", 1).wait(None).status != 0
    assert "state directory is gone" in shard.wait(1).log
    assert not list((job.folder / "state").iterdir())


def test_a_path_too_long_for_sqlite_is_found_at_the_start(make_job):
    psd = make_job(training({"state.dir": "/".join(["d" * 170] * 3)})).psd()
    assert "state.dir is too long" in psd.error(1)
    assert psd.out == ""
