"""psd-worker always ends: under a limit that OpenBLAS would wait on, and when its job has."""

import os

import pytest

from faults import require
from harness import BUILD, ENDLESS, training
from python_support import needs_plain_library

MIB = 2**20


@pytest.fixture(scope="module")
def trained(make_module_job):
    job = make_module_job(training({
        "model.layers": [{"units": 300}, {"units": 300}, {"units": 1}], "train.epochs": 1,
        "train.batch_size": 60}, workers=1))
    job.run()
    return job


def under_limits(sizes, start):
    """The statuses under growing limits on address space, up to the first success. A limit too
    small to load the program does not count."""
    statuses = []
    for size in sizes:
        process = start(["prlimit", f"--as={size * MIB}"]).wait(None, seconds=20)
        if process.status == 1:
            assert "memory" in process.log
        if process.status != 127:
            statuses.append(process.status)
        if process.status == 0:
            break
    return statuses


@needs_plain_library
@pytest.mark.parametrize("command", ["eval", "predict"])
def test_too_little_memory_for_a_saved_model_is_status_1(trained, command):
    words = [BUILD / "psd-worker", command, "model.safetensors", "data.csv"]
    statuses = under_limits(range(100, 1000, 30),
                            lambda prefix: trained.spawn(command, words, prefix=prefix))
    assert set(statuses[:-1]) == {1} and statuses[-1] == 0


@needs_plain_library
@pytest.mark.parametrize("threads", [1, 3])
def test_too_little_memory_for_training_is_status_1(make_job, trained, threads):
    job = make_job({**trained.config, "train": {**trained.config["train"], "threads": threads}})
    job.start_shards()
    statuses = under_limits(range(100, 2000, 30), lambda prefix: job.worker(prefix=prefix))
    assert set(statuses[:-1]) == {1} and statuses[-1] == 0


@needs_plain_library
def test_a_limit_on_processes_is_status_1_unless_no_thread_is_needed(make_job, trained):
    # The limit spares root, and counts every process of a user, so this one has no others.
    user = 2**30 + os.getpid()
    become = ["setpriv", f"--reuid={user}", "--inh-caps=+dac_override",
              "--ambient-caps=+dac_override"]
    require("the privilege to be another user", *become, "true")

    def limited(count):
        return [*become, "prlimit", f"--nproc={count}"]

    trained.spawn("eval", [BUILD / "psd-worker", "eval", "model.safetensors", "data.csv"],
                  prefix=limited(1)).wait()
    job = make_job(trained.config)
    job.start_shards()
    for count, threads in [(1, 1), (3, 1), (6, 8)]:
        worker = job.worker(prefix=limited(count), changes={"train.threads": threads})
        assert "threads" in worker.result(1, seconds=20)["error"]


def start_stuck_worker(job, task):
    """Its table is a pipe that nobody writes to."""
    os.mkfifo(job.folder / "stuck.csv")
    return job.worker(task, changes={"data.train": "stuck.csv"})


def test_a_worker_stuck_in_a_load_ends_with_its_job_and_counts_as_done(make_job):
    job = make_job(training({**ENDLESS, "sync.min_workers": 1, "timeouts.connect": 3600}))
    shard, = job.start_shards()
    worker, stuck = job.worker(0), start_stuck_worker(job, 1)
    job.wait_status(lambda status: status["step"] and status["workers"][1]["state"] != "absent")
    job.ask("stop")
    assert stuck.result(seconds=20)["weights_digest"] == worker.result()["weights_digest"]
    assert "worker 1 is done" in shard.wait().log


def test_a_worker_stuck_in_a_load_gives_up_on_a_psd_that_never_comes(make_job):
    job = make_job(training({"timeouts.connect": 0.2}))
    assert "gave up after 0.2 s" in start_stuck_worker(job, 0).result(3, seconds=20)["error"]


def test_a_worker_stuck_in_a_computation_ends_with_its_job(make_job):
    job = make_job(training(ENDLESS, workers=1))
    (job.folder / "spin.c").write_text("""
        #include <stdio.h>
        void cblas_sgemm(void) { for (fputs("spinning\\n", stderr);;) continue; }""")
    job.spawn("cc", [os.environ.get("CC", "cc"), "-shared", "-fPIC", "spin.c",
                     "-o", "spin.so"]).wait()
    shard, = job.start_shards()
    worker = job.worker(env={"LD_PRELOAD": str(job.folder / "spin.so"),
                             "ASAN_OPTIONS": "verify_asan_link_order=0"})
    worker.wait_log("spinning")
    shard.kill()
    assert "psd 0 is gone" in worker.result(1, seconds=20)["error"]
