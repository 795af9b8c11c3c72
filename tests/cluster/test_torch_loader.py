"""Worker.loader."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS
from python_support import CLIENTS, needs_plain_library, python
from torch_support import own_model, torch

from torch import nn
from torch.utils.data import DataLoader, get_worker_info

from clients import torch_loading
from psd_client import Client, InvalidError
from psd_client.torch import Worker

pytest_plugins = ["torch_support"]
pytestmark = needs_plain_library

SHUFFLED = {"sync.slots": 2, "train.shuffle": True}


def linear():
    model = nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    return model


def push(worker):
    worker.model(torch.ones(1)).backward()
    worker.push(1.0)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("changes", [
    {"sync.slots": 1}, {"sync.slots": 7}, {"sync": {"mode": "async"}}], ids=str)
@pytest.mark.parametrize("processes", [0, 2])
def test_each_batch_is_its_slots_rows(open_client, changes, processes):
    """Evaluations come between, and an epoch's last step has too few rows for 7 slots."""
    client, seen = open_client({"train.shuffle": True, **changes})[1], 0
    with Worker(linear(), 67, validation=(9, lambda rows: 1.0), client=client) as worker:
        for batch in worker.loader(range(100, 167), num_workers=processes, collate_fn=tuple):
            assert batch == tuple(worker.slot.rows + 100)
            seen += len(batch)
            push(worker)
        assert not multiprocessing.active_children()
    assert seen == 6 * 67 + 64


def test_each_worker_loads_its_own_part_of_split_data(open_client):
    job, client = open_client({"train.shuffle": True}, workers=2)

    def load(client, part, **options):
        with Worker(linear(), [40, 24], client=client) as worker:
            seen = []
            for batch in worker.loader(part, **options):
                assert batch.tolist() == [part[row] for row in worker.slot.rows]
                seen += batch.tolist()
                push(worker)
            return sorted(seen)

    with ThreadPoolExecutor() as threads:
        other = threads.submit(load, client, range(40))
        part = range(100, 124)
        assert load(Client(job.file, 1), part, num_workers=1,
                    multiprocessing_context="spawn") == sorted([*part] * 10)
        assert other.result() == sorted([*range(40)] * 10)


class Counted:
    """Counts, across processes, how often each row was loaded."""

    def __init__(self, rows):
        self.loads = multiprocessing.get_context("fork").Array("i", rows)

    def __getitems__(self, rows):
        assert self.opened_by == os.getpid()
        for row in rows:
            self.loads[row] += 1
        return rows

    def __getitem__(self, row):
        raise AssertionError("a batch is fetched whole where the dataset can do that")


def open_dataset(_):
    get_worker_info().dataset.opened_by = os.getpid()


@pytest.mark.parametrize("slots", [1, 2])
def test_batches_are_loaded_ahead_and_once(open_client, slots):
    job, client = open_client({"sync.slots": slots})
    dataset, size = Counted(640), 32 // slots
    with Worker(linear(), 640, client=client) as worker:
        for batch in worker.loader(dataset, num_workers=2, worker_init_fn=open_dataset):
            if worker.slot.step >= 5:
                ahead = min(batch[-1].item() + 4 * size, 639)
                job.wait_until(lambda: dataset.loads[ahead], "the fourth batch from this one")
            push(worker)
    assert set(dataset.loads[5 * 32:]) == {1}


def test_augmentation_differs_by_slot_and_from_the_loops_numbers(open_client):
    drawn = []
    with Worker(linear(), 70, client=open_client(SHUFFLED)[1]) as worker:
        for batch in worker.loader(torch_loading.Noisy()):
            drawn += [*batch[0, 1:].tolist(), torch.rand(()).item()]
            push(worker)
    assert len(set(drawn)) == len(drawn) == 4 * 40


def test_a_takeover_changes_no_bit_and_leaves_no_process(open_client, make_job):
    calm, client = open_client(SHUFFLED)
    torch_loading.train(client=client)
    job = make_job(own_model(SHUFFLED, workers=2))
    job.start_shards()
    victim = python(job, CLIENTS / "torch_loading.py", 6, task=1)
    survivor = python(job, CLIENTS / "torch_loading.py", 14)
    children = victim.wait_log(r"^pausing with (\d+) (\d+)\n").groups()
    victim.signal(signal.SIGKILL)  # Unlike kill(), this spares its children.
    job.wait_until(lambda: not any(map(is_running, children)), "the loader's processes to end")
    survivor.wait_log("pausing")
    os.waitid(os.P_PID, survivor.pid, os.WSTOPPED | os.WNOWAIT)
    survivor.thaw()
    survivor.wait()
    assert job.model() == calm.model()


class Spoilt(torch_loading.Noisy):
    def __getitem__(self, row):
        return 1 / (row - 69)


def test_a_datasets_error_is_raised_and_ends_the_processes(open_client):
    with Worker(linear(), 70, client=open_client()[1]) as worker:
        with pytest.raises(ZeroDivisionError):
            for _ in worker.loader(Spoilt(), num_workers=2, timeout=DEADLINE_SECONDS):
                push(worker)
        assert not multiprocessing.active_children()


def test_leaving_the_block_ends_the_processes(open_client):
    with Worker(linear(), 70, client=open_client()[1]) as worker:
        batches = worker.loader(range(70), num_workers=2)
        next(batches)
        assert len(multiprocessing.active_children()) == 2
    assert not multiprocessing.active_children()


def test_mistakes_say_what_to_do(open_client):
    with Worker(linear(), 70, client=open_client()[1]) as worker:
        for dataset, options, message in [
                (range(71), {}, "has 71 rows, but this worker declared 70"),
                (iter(range(70)), {}, "can be indexed"),
                (DataLoader(range(70)), {}, "is a DataLoader"),
                (range(70), {"batch_size": 8}, "train.batch_size decides"),
                (range(70), {"num_workers": -1}, "num_workers is -1")]:
            with pytest.raises(InvalidError, match=message):
                worker.loader(dataset, **options)
        with pytest.raises(InvalidError, match=r"Worker\.loader\(\)"):
            iter(DataLoader(range(70), batch_sampler=(rows.tolist() for rows in worker.slots()),
                            num_workers=1, multiprocessing_context="fork"))
