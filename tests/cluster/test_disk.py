"""A state directory that is unusable, damaged, full or failing."""

import itertools
import os
import re
import subprocess
from pathlib import Path

import pytest

from faults import STORED, endless, require, stop_and_compare, wait_ready
from harness import training

BASE = {**STORED, "state.every_steps": 8}  # Of 20 steps, 8, 16 and 20 are kept.
LONGER = {"train.epochs": 9}


@pytest.fixture(scope="module")
def longer_model(make_module_job):
    job = make_module_job(training(LONGER))
    job.run()
    return job.model()


@pytest.fixture
def job(make_job):
    """A job with checkpoints, and more to train."""
    job = make_job(training(BASE, shards=2))
    job.run()
    job.configure(LONGER)
    return job


def files(job, shard="*"):
    return sorted(job.folder.glob(f"state/step-*.shard-{shard}-of-*"))


def contents(job):
    return {path: path.read_bytes() for path in [*files(job), job.folder / "model.safetensors"]}


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1:]


DAMAGES = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[:-1],
    "bit in the header": lambda content: flip(content, content.index(b'"shape":[') + 9),
    "bit in the record": lambda content: flip(content, content.index(b"learning_rate")),
    "bit in the last byte": lambda content: flip(content, len(content) - 1),
}


def test_an_unwritable_state_directory_is_found_at_the_start(make_job):
    job = make_job(training(STORED))
    (job.folder / "state").mkdir(mode=0o555)
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    require("a way to drop root's privileges", *unprivileged, "true")
    psd = job.psd(prefix=unprivileged).wait(1)
    assert re.search("state directory is unusable.*Permission denied", psd.log)
    assert "listening" not in psd.out


def test_a_locked_state_directory_is_refused_and_its_job_unharmed(make_job):
    job = make_job(endless(STORED))
    processes = job.start()
    wait_ready(job)
    assert "in use by a running psd" in job.psd(changes={"cluster.address_dir": "x"}).wait(2).log
    assert "in use by a running psd" in job.psctl("reset").wait(2).log
    stop_and_compare(job, make_job, *processes)


@pytest.mark.parametrize("damage, shard", zip(DAMAGES, itertools.cycle([0, 1])))
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(job, longer_model, damage, shard):
    newest = files(job, shard)[-1]
    newest.write_bytes(DAMAGES[damage](newest.read_bytes()))
    shards, workers = job.start()
    assert job.finish(shards, workers)["resumed_from"] == 16
    assert re.search(f"cannot use the checkpoint of step 20: .*{newest.name}", shards[0].log)
    assert job.model() == longer_model


def test_the_newest_checkpoint_that_every_shard_can_read_is_used(job, longer_model):
    files(job, 0)[-1].unlink()
    files(job, 1)[-2].write_bytes(b"")
    assert job.run()["resumed_from"] == 8
    assert job.model() == longer_model


@pytest.mark.parametrize("shard", [0, 1])
@pytest.mark.parametrize("missing", [False, True], ids=["damaged", "missing"])
def test_state_that_cannot_be_read_fails_the_job_and_is_left_alone(job, shard, missing):
    for path in files(job, shard):
        if missing:
            path.unlink()
        else:
            path.write_bytes(DAMAGES["bit in the last byte"](path.read_bytes()))
    before = contents(job)
    assert re.search("nothing was changed.*psctl reset", job.launch().wait(1).log)
    assert contents(job) == before


def test_a_full_disk_fails_the_job_which_resumes_once_there_is_room(make_job):
    job = make_job(endless({**STORED, "state.every_steps": 100}, shards=2))
    state = job.folder / "state"
    state.mkdir()
    mount = ["unshare", "--mount", "sh", "-ec"]
    require("the privilege to mount a tmpfs", *mount, f"mount -t tmpfs none {state}")
    host = job.spawn("host", [*mount, "mount -t tmpfs -o size=1m none state; echo up; sleep inf"])
    host.wait_log("up")
    inside = {"prefix": ["nsenter", f"--target={host.pid}", "--mount"]}
    shards, workers = job.start_shards(**inside), job.start_workers()
    job.wait_step(250)

    disk = Path(f"/proc/{host.pid}/root{state}")
    with open(disk / "filler", "wb", buffering=0) as filler:
        def fill():  # Pruning frees a little, again and again.
            try:
                filler.write(bytes(1 << 20))
            except OSError:
                pass
            return "No space left on device" in shards[0].log
        job.wait_until(fill, "the disk to fill")
    for process in shards + workers:
        assert re.search(r"cannot save step \d+.*No space left on device", process.wait(1).log)

    (disk / "filler").unlink()
    shards, workers = job.start_shards(**inside), job.start_workers()
    wait_ready(job)
    assert stop_and_compare(job, make_job, shards, workers)["resumed_from"] >= 100


@pytest.mark.parametrize("shard", [0, 1])
def test_each_write_fsync_and_rename_of_a_checkpoint_fails_in_turn(job, longer_model, shard):
    shim = job.folder / "fail_io.so"
    subprocess.run([*os.environ.get("CC", "cc").split(), "-D_GNU_SOURCE", "-shared", "-fPIC",
                    Path(__file__).with_name("fail_io.c"), "-o", shim, "-ldl"], check=True)
    committed = contents(job)
    job.configure({"state.every_steps": 1000})  # So the only checkpoint is the last step's.
    failed = []
    while "directory fsync" not in failed:
        env = {"LD_PRELOAD": str(shim), "FAIL_IO_NUMBER": str(len(failed) + 1),
               "ASAN_OPTIONS": "verify_asan_link_order=0"}
        shards = [job.psd(task, env=env if task == shard else None) for task in range(2)]
        for process in shards + job.start_workers():
            assert re.search("cannot save step 36.*Input/output error", process.wait(1).log)
        assert "resuming from the checkpoint of step 20" in shards[0].log
        failed.append(re.search("injected a failure of (.*)", shards[shard].log)[1])
        assert committed.items() <= contents(job).items()
        assert all(path.suffix == ".safetensors" for path in files(job))
    assert failed == ["write"] * max(len(failed) - 3, 1) + ["fsync", "rename", "directory fsync"]
    job.run()
    assert job.model() == longer_model
