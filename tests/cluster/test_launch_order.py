"""config/tiny.yaml, started by hand in any order."""

import itertools
import random
import re
import shutil

import pytest

from harness import FULL, ROOT, serving

NAMED_ORDERS = [("psd", 0, 1, 2, 3), (0, "psd", 1, 2, 3), ("psd", 3, 2, 1, 0), (0, 1, 2, 3, "psd")]
OTHER_ORDERS = [order for order in itertools.permutations(NAMED_ORDERS[0])
                if order not in NAMED_ORDERS]
ORDERS = NAMED_ORDERS + (OTHER_ORDERS if FULL else random.Random(1).sample(OTHER_ORDERS, 2))


def tiny_job(make_job):
    job = make_job(serving())
    shutil.copy(ROOT / "config/tiny.yaml", job.file)
    shutil.copy(ROOT / "config/tiny.csv", job.folder)
    return job


@pytest.fixture(scope="module")
def launched_model(make_module_job):
    job = tiny_job(make_module_job)
    job.launch().wait()
    return (job.folder / "tiny.safetensors").read_bytes()


@pytest.mark.parametrize("order", ORDERS, ids=lambda order: "-".join(map(str, order)))
def test_any_order_gives_the_same_model(make_job, launched_model, order):
    job = tiny_job(make_job)
    psd, workers = None, {}
    for name in order:
        if psd:
            missing = [f"worker {task}" for task in range(4) if task not in workers]
            status = job.wait_status(lambda status: status["waiting_for"] == missing)
            assert (status["state"], status["step"]) == ("waiting", 0)
        if name == "psd":
            psd = job.psd()
        else:
            workers[name] = job.worker(name)
            if not psd:
                workers[name].wait_log("waiting for psd 0")

    for task, worker in workers.items():
        result = worker.result()
        assert (result["state"], result["steps"], result["task"]) == ("finished", 200, task)
    for process in [psd.wait(), *workers.values()]:
        assert not re.search("refused|warning|lost|dialling", process.log), process.log
    assert (job.folder / "tiny.safetensors").read_bytes() == launched_model
