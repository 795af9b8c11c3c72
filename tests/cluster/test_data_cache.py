"""data.cache_dir between real workers."""

import re
import resource
from pathlib import Path

from harness import training
from python_support import needs_plain_library


def pose_as_builder(job):
    """Makes the cache look as if another worker were building it, and returns that worker's file.
    Workers give up on it after some seconds unless it is touched."""
    [cache] = (job.folder / "cache").iterdir()
    cache.unlink()
    partial = Path(f"{cache}.partial")
    partial.touch()
    return partial


def start_waiting(job):
    partial = pose_as_builder(job)
    shards, workers = job.start()

    def all_wait():
        partial.touch()
        return all("waiting for the worker that builds" in worker.log for worker in workers)
    job.wait_until(all_wait)
    return partial, shards, workers


def test_workers_parse_once_and_get_the_same_bits(make_job):
    job = make_job(training({"data.validation_split": 0.2}, workers=3))
    plain = job.run()
    job.configure({"data.cache_dir": "cache"})
    assert job.run()["weights_digest"] == plain["weights_digest"]

    partial, shards, workers = start_waiting(job)
    partial.unlink()
    assert job.finish(shards, workers)["weights_digest"] == plain["weights_digest"]
    said = [re.search("(building|using) the cache", worker.log)[1] for worker in workers]
    assert sorted(said) == ["building", "using", "using"]


@needs_plain_library
def test_a_table_larger_than_the_worker_may_hold(make_job):
    job = make_job(training({"data.cache_dir": "cache", "train.epochs": None, "train.steps": 3},
                            workers=1))
    job.run()
    (job.folder / "data.csv").write_text((",".join("1" * 1000) + "\n") * 20_000)  # 80 MB, parsed.
    partial, shards, [worker] = start_waiting(job)
    status = Path(f"/proc/{worker.pid}/status").read_text()
    limit = (int(re.search(r"VmData:\s*(\d+)", status)[1]) << 10) + (40 << 20)
    resource.prlimit(worker.pid, resource.RLIMIT_DATA, (limit, limit))
    partial.unlink()
    job.finish(shards, [worker])
    assert "20000 rows of 1000 columns" in worker.log
