"""psd_client's NumPy client, against real servers."""

import logging
import os
import signal
import sys
import threading
import time
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, DEADLINE_SECONDS, read_safetensors, serving
from python_support import LIBRARY, PACKAGE, needs_plain_library, python

import psd_client
from psd_client import Client, ClosedError, InvalidError, Work

pytestmark = needs_plain_library

X = np.random.default_rng(1).normal(size=(30, 3)).astype(np.float32)
Y = X @ np.float32([1, -2, 3]) + 4


def own_model(changes=None, *, workers=1, shards=1):
    return serving({"optimizer": {"name": "sgd", "learning_rate": 0.1},
                    "train": {"epochs": 4, "batch_size": 15, "shuffle": False,
                              "output": "model.safetensors"},
                    "timeouts.connect": DEADLINE_SECONDS, **(changes or {})},
                   workers=workers, shards=shards)


def first_values():
    return {"w": np.zeros(3, np.float32), "b": np.zeros((), np.float32)}


def errors_of(values, rows):
    return X[rows] @ values["w"] + values["b"] - Y[rows]


def train(job, task=0):
    with Client(job.file, task) as client:
        client.declare(first_values(), len(X), validation_rows=10, test_rows=len(X), metric="rmse")
        for slot in client.slots():
            errors = errors_of(slot.values, slot.rows)
            if slot.work is Work.TRAIN:
                slot.gradients["w"] = X[slot.rows].T @ errors * np.float32(2 / len(errors))
                slot.gradients["b"] += 2 * errors.mean()
            client.push(np.mean(errors**2), np.mean(errors**2))
        return dict(client.values()), client.result, client.progress


@pytest.fixture
def job(make_job):
    """A job for one worker, whose psd listens."""
    job = make_job(own_model())
    job.shard, = job.start_shards()
    return job


@pytest.fixture
def client(job):
    with Client(job.file, 0) as client:
        yield client


def first_slot(client):
    client.declare(first_values(), len(X))
    return next(client.slots())


def finish(client):
    for _ in client.slots():
        client.push(0)


# ---- Training ----

@pytest.mark.parametrize("transport, shards", [("auto", 1), ("tcp", 2)])
def test_two_workers_descend_as_one_process_does(make_job, transport, shards):
    job = make_job(own_model({"cluster.transport": transport}, workers=2, shards=shards))
    servers = job.start_shards()
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(lambda task: train(job, task), range(2)))
    for server in servers:
        server.wait()

    expected = {"w": np.zeros(3), "b": 0}
    for rows in [slice(0, 15), slice(15, 30)] * 4:
        errors = errors_of(expected, rows)
        expected = {"w": expected["w"] - 0.2 * X[rows].T @ errors / 15,
                    "b": expected["b"] - 0.2 * errors.mean()}
    for values, result, progress in outcomes:
        for name, written in job.weights().items():
            np.testing.assert_array_equal(values[name], written)
            np.testing.assert_allclose(written, expected[name], rtol=1e-5)
        assert (result["state"], result["steps"], progress.steps) == ("finished", 8, 8)
        for name, rows in [("validation_rmse", slice(10)), ("test_rmse", slice(None))]:
            assert result[name] == pytest.approx(np.mean(errors_of(expected, rows)**2)**0.5, 1e-4)


@pytest.mark.parametrize("shards", [1, 3])
def test_untrained_variables_bypass_the_optimizer(make_job, shards):
    decay = {"name": "adamw", "learning_rate": 0.1, "weight_decay": 1}
    job = make_job(own_model({"optimizer": decay}, shards=shards))
    job.start_shards()
    ones = np.ones(100_003, np.float32)  # The boundary falls inside a chunk.
    with Client(job.file, 0) as client:
        client.declare({"count": ones, "w": ones, "constant": ones}, len(X),
                       untrained=["count", "constant"], metadata={"by": "é"})
        for slot in client.slots():
            slot.gradients["count"].fill(-1)
            client.push(0)
    written, metadata = read_safetensors(job.folder / "model.safetensors")
    np.testing.assert_allclose(written["w"], 0.9**8, rtol=1e-6)
    assert (set(written["count"]), set(written["constant"]), metadata["by"]) == ({9}, {1}, "é")


@pytest.mark.parametrize("shards", [1, 3])
def test_frozen_variables_and_aliases_are_only_in_the_output(make_job, shards):
    job = make_job(own_model(shards=shards))
    job.start_shards()
    mask = np.float32([0, -np.inf])
    with Client(job.file, 0) as client:
        client.declare({"mask": mask, **first_values()}, len(X), frozen=["mask"],
                       aliases={"twin": "w"})
        for slot in client.slots():
            assert list(slot.values) == list(slot.gradients) == ["w", "b"]
            slot.gradients["w"][:] = 1
            client.push(1)
        assert np.array_equal(client.values()["mask"], mask)
        assert list(client.values(frozen=False)) == ["w", "b"]
    written = job.weights()
    assert np.array_equal(written["mask"], mask)
    assert written["twin"] == pytest.approx(written["w"]) == [-0.8] * 3


def test_an_evaluation_reports_named_means_and_auc(make_job):
    job = make_job(own_model({"sync.slots": 3}))
    job.start_shards()
    scores, labels = X[:, 0], Y > 4
    with Client(job.file, 0) as client:
        client.declare(first_values(), len(X), test_rows=len(X), means=["height", "unsaid"])
        for slot in client.slots():
            if slot.work is Work.TRAIN:
                client.push(1)
                continue
            ranking = scores[slot.rows], labels[slot.rows]
            for mistake, message in [({"means": {"other": 1}}, "'other', which was not declared"),
                                     ({"auc": 0.5}, "auc is a pair"),
                                     ({"auc": (scores, labels)}, "each of the 10 rows"),
                                     ({"auc": ranking[::-1]}, "not 0 or 1")]:
                with pytest.raises(InvalidError, match=message):
                    client.push(1, **mistake)
            client.push(1, means={"height": Y[slot.rows].mean()}, auc=ranking)
    assert client.result["test_height"] == pytest.approx(Y.mean())
    assert client.result["test_unsaid"] is None
    assert client.result["test_auc"] == pytest.approx(
        np.mean(scores[labels, None] > scores[~labels]))


@pytest.mark.parametrize("metric, warnings", [(100, 1), (10000, 0)])
def test_pushing_the_rmse_for_its_square_gets_one_warning(client, caplog, metric, warnings):
    client.declare(first_values(), len(X), validation_rows=10, metric="rmse")
    for _ in client.slots():
        client.push(10000, metric)
    assert caplog.text.count("rooted twice") == warnings


def test_a_preview_is_the_slot_that_comes(make_job):
    job = make_job(own_model({"sync.slots": 3, "train.batch_size": 14, "train.shuffle": True}))
    job.start_shards()
    with Client(job.file, 0) as client:
        assert client.preview(0, 0) is None
        client.declare(first_values(), len(X))
        previews = {(step, index): preview for step in range(13) for index in range(4)
                    if (preview := client.preview(step, index))}
        for slot in client.slots():
            client.preview(0, 0)
            rows, seed = previews.pop((slot.step, slot.index))
            assert (rows.tolist(), seed) == (slot.rows.tolist(), slot.seed)
            client.push(1)
    assert not previews


def test_workers_that_load_ahead_keep_their_slots_until_one_is_a_second_late(make_job):
    job = make_job(own_model({"train.epochs": 10, "timeouts.worker": 300}, workers=2))
    job.start_shards()
    released, pushed_at, waits = threading.Event(), {}, []

    def work(client):
        client.declare(first_values(), len(X))
        client.preview(0, 0)
        for slot in client.slots():
            if client.task == 1:
                released.wait(0.02 if slot.step < 15 else DEADLINE_SECONDS)
            elif slot.index == 1 and not released.is_set():
                waits.append(time.monotonic() - pushed_at.get(slot.step - 1, 0))
                released.set()
            if client.task == 0:
                pushed_at[slot.step] = time.monotonic()
            client.push(1)

    with Client(job.file, 0) as quick, Client(job.file, 1) as slow, ThreadPoolExecutor() as pool:
        list(pool.map(work, (quick, slow)))
    assert waits[0] >= 1


@pytest.mark.parametrize("rows, changes, fewest", [
    (30, {}, 7), (33, {}, 1), (31, {}, 1), (33, {"train.drop_last": True}, 7),
    (33, {"train.epochs": None, "train.steps": 2}, 7), ([40, 5], {}, 1), ([30, 15], {}, 5)])
def test_the_smallest_slot_is_known_at_the_start(make_job, rows, changes, fewest):
    job = make_job(own_model(changes, workers=2))
    job.start_shards()
    with Client(job.file, 0) as first, Client(job.file, 1) as second, ThreadPoolExecutor() as pool:
        list(pool.map(lambda client: client.declare(first_values(), rows), (first, second)))
        assert first.fewest_rows() == second.fewest_rows() == fewest


@pytest.mark.parametrize("value, message", [
    (np.nan, 'worker 0.s gradient of "w" in slot 1 is not finite'),
    (1e30, 'exp_avg_sq of "w" is not finite')])
def test_a_gradient_that_spoils_the_job_is_named(make_job, value, message):
    job = make_job(own_model({"optimizer": {"name": "adam"}, "sync.slots": 2}))
    job.start_shards()
    with Client(job.file, 0) as client, pytest.raises(psd_client.FailedError, match=message):
        client.declare(first_values(), len(X))
        for slot in client.slots():
            slot.gradients["w"][1] = value if (slot.step, slot.index) == (3, 1) else 0.1
            client.push(1)


def test_workers_with_their_own_parts_exchange_the_sizes(make_job):
    job = make_job(own_model({"train.epochs": 1}, workers=2))
    job.start_shards()

    def rows_seen(task, size):
        with Client(job.file, task) as client:
            client.declare(first_values(), [offer[0] for offer in client.exchange(bytes([size]))])
            seen = []
            for slot in client.slots():
                seen += list(slot.rows)
                client.push(0)
            return seen

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(rows_seen, [0, 1], [7, 23])) == [list(range(7)), list(range(23))]


def test_shared_variables_and_done_need_no_training(make_job):
    job = make_job(serving({"variables": {"a": 8}}, workers=1))
    shard, = job.start_shards()
    with Client(job.file, 0) as client:
        client.set("b", [5, 1.5])
        assert (client.add("a", 5), client.get("a")) == (13, 13)
        assert client.add("b", 1).tolist() == job.ask("get", "b") == [6, 2.5]
        for value in ["text", [], [[1]], range(257)]:
            with pytest.raises(InvalidError, match="expected a number or a list of 1 to 256"):
                client.set("b", value)
        with pytest.raises(InvalidError, match="without NUL"):
            client.get("a\0b")
        client.done()
    shard.wait()


def test_an_exception_in_the_block_does_not_count_as_done(job):
    with pytest.raises(ZeroDivisionError), Client(job.file, 0) as client:
        client.declare(first_values(), len(X))
        finish(client)
        1 / 0
    assert job.status()["done"] == 0
    with Client(job.file, 0) as latecomer:
        latecomer.declare(first_values(), len(X))
        assert list(latecomer.slots()) == []
        assert latecomer.values()["w"].tolist() == [0, 0, 0]
    job.shard.wait()


# ---- Errors ----

@pytest.mark.parametrize("gradient, message", [
    (np.zeros(4, np.float32), r'"w" has shape \(4,\); expected \(3,\)'),
    (np.zeros(3), '"w" has dtype float64; expected float32'),
    (np.zeros(6, np.float32)[::2], '"w" is not contiguous'),
    ([0.0, 0.0, 0.0], '"w" is a list; expected a NumPy array'),
])
def test_a_wrong_gradient_is_named(client, gradient, message):
    with pytest.raises(InvalidError, match=message):
        first_slot(client).gradients["w"] = gradient


@pytest.mark.parametrize("changes, message", [
    ({"variables": {"w": np.zeros(3)}}, '"w" has dtype float64'),
    ({"variables": {"w": np.zeros((2, 3), np.float32).T}}, '"w" is not contiguous'),
    ({"variables": {"w": np.zeros((1,) * 9, np.float32)}}, "up to 8 dimensions"),
    ({"variables": {}}, "at least one"),
    ({"rows": 2**64 + 5}, "expected a whole number"),
    ({"rows": [1, 2]}, "2 parts; expected one for each of the 1 workers"),
    ({"metric": "f1"}, 'expected "accuracy", "rmse" or None'),
    ({"untrained": ["v"]}, '"v" is listed as untrained'),
    ({"untrained": "w"}, "expected a list"),
    ({"metadata": {"key": 1}}, "expected a text"),
])
def test_a_wrong_declaration_is_named(make_job, changes, message):
    with Client(make_job(own_model()).file, 0) as client:
        with pytest.raises(InvalidError, match=message):
            client.declare(**{"variables": first_values(), "rows": 30, **changes})


def test_calls_out_of_order_are_errors(client):
    with pytest.raises(InvalidError, match="no slot to push"):
        client.push(0)
    client.declare(first_values(), len(X))
    slots = client.slots()
    slot = next(slots)
    with pytest.raises(InvalidError, match="not pushed"):
        next(slots)
    client.push(0)
    with pytest.raises(InvalidError, match="this slot is over"):
        slot.values["w"]
    client.close()
    for call in [lambda: client.get("a"), lambda: next(client.slots()), client.done]:
        with pytest.raises(ClosedError, match="the client is closed"):
            call()


def test_a_new_loop_starts_an_unanswered_slot_afresh(client):
    first_slot(client).gradients["w"].fill(5)
    again = next(client.slots())
    assert (again.step, again.gradients["w"].tolist()) == (0, [0, 0, 0])


def test_divergence_is_raised_and_psd_ends(job, client):
    first_slot(client).gradients["w"].fill(np.nan)
    client.push(0)
    with pytest.raises(psd_client.FailedError, match="diverged"):
        finish(client)
    assert client.result["state"] == "failed"
    job.shard.wait(1)


def test_a_latecomer_to_a_failed_job_counts_as_done(make_job):
    job = make_job(own_model({"sync.min_workers": 1, "timeouts.worker": 300}, workers=2))
    shard, = job.start_shards()
    for task in range(2):
        with pytest.raises(psd_client.FailedError, match="diverged"):
            with Client(job.file, task) as client:
                first_slot(client).gradients["w"].fill(np.nan)
                client.push(0)
                finish(client)
        assert client.result["state"] == "failed"
    shard.wait(1)
    assert "worker 1 never said" not in shard.log


def test_another_job_is_refused(job):
    with Client(job.file, 0, overrides=["train.seed=2"]) as client:
        with pytest.raises(psd_client.RefusedError, match="train.seed") as caught:
            client.declare(first_values(), len(X))
    assert caught.value.status == 4


def test_a_script_can_exit_with_the_errors_status(make_job):
    script = python(make_job(serving({"timeouts.connect": 0.1})), "-c", """if True:
        import psd_client
        with psd_client.exit_on_error():
            psd_client.Client().get("a")""").wait(3)
    assert script.log.startswith("psd_client: error: ") and "Traceback" not in script.log


def test_a_missing_cluster_file_is_named(tmp_path):
    with pytest.raises(InvalidError, match="absent.yaml"):
        Client(tmp_path / "absent.yaml")


# ---- Memory, threads and signals ----

def is_mapped(address):
    ranges = (line.split()[0].split("-") for line in Path("/proc/self/maps").open())
    return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)


def test_values_cannot_be_made_writable(client):
    values = first_slot(client).values["w"]
    with pytest.raises(ValueError, match="read-only"):
        values[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        values.flags.writeable = True


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_memory_lasts_exactly_as_long_as_its_views(job, transport):
    client = Client(job.file, 0, overrides=[f"cluster.transport={transport}"])
    client.declare({"w": np.ones(1 << 18, np.float32)}, len(X))
    slot = next(client.slots())
    views = [slot.values["w"][1:], slot.gradients["w"][1:]]
    addresses = [view.ctypes.data for view in views]
    client.close()
    assert [is_mapped(address) for address in addresses] == [True, True]
    assert (views[0].min(), views[1].max()) == (1, 0)
    del views
    client.close()
    assert [is_mapped(address) for address in addresses] == [False, False]


def test_a_forked_child_cannot_disturb_its_parent(job):
    script = python(job, "-c", """if True:
        import os, numpy, psd_client
        with psd_client.Client() as client:
            client.declare({"w": numpy.ones(3, "f4")}, 30)
            for slot in client.slots():
                if os.fork() == 0:
                    with psd_client.exit_on_error():
                        client.push(0)
                assert os.waitstatus_to_exitcode(os.wait()[1]) == 2
                client.push(0)""").wait()
    assert script.log.count("does not survive fork()") == 8
    job.shard.wait()


WAITS = {
    "exchange": lambda client: client.exchange(b""),
    "declare": lambda client: client.declare(first_values(), len(X)),
    "slots": finish,
    "values": lambda client: client.values(),
    "get": lambda client: client.get("a"),
    "set": lambda client: client.set("a", 1),
    "add": lambda client: client.add("a", 1),
    "done": lambda client: client.done(),
}


def during_the_wait(job, action):
    """Runs `action` on another thread once this one is inside libpsd, which shows too that the GIL
    is free."""
    waiter = threading.current_thread()

    def is_waiting():
        sleeps_in = Path(f"/proc/self/task/{waiter.native_id}/wchan").read_text()
        caller = sys._current_frames()[waiter.ident].f_back
        return caller.f_code.co_name == "use" and "futex" not in sleeps_in

    thread = threading.Thread(target=lambda: job.wait_until(is_waiting) and action())
    thread.start()
    return thread


@pytest.fixture(autouse=True)
def default_ctrl_c():
    """A shell starts a background job with SIGINT ignored."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("name", WAITS)
def test_ctrl_c_ends_each_wait(job, client, name):
    if name in ("slots", "values"):
        WAITS["declare"](client)
    job.shard.freeze()
    thread = during_the_wait(job, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        WAITS[name](client)
    thread.join()
    job.shard.thaw()
    client.set("c", 2)
    assert client.get("c") == 2


@pytest.mark.parametrize("closer", ["thread", "signal handler"])
def test_closing_ends_a_wait(job, client, closer):
    job.shard.freeze()
    signal.signal(signal.SIGINT, lambda *_: client.close())
    thread = during_the_wait(
        job, client.close if closer == "thread" else lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(ClosedError, match="closed during a wait"):
        first_slot(client)
    thread.join()


def test_a_wait_is_logged_and_a_handlers_exception_is_not_lost(make_job):
    class Raiser(logging.Handler):
        def emit(self, record):
            if "waiting" in record.getMessage():
                raise LookupError(record.getMessage())

    job = make_job(own_model())  # Its psd never starts.
    script = python(job, "-c", "import psd_client; psd_client.Client().get('a')")
    logger, handler = logging.getLogger("psd_client"), Raiser()
    logger.addHandler(handler)
    try:
        with pytest.raises(LookupError, match="psd 0"), Client(job.file, 0) as client:
            first_slot(client)
    finally:
        logger.removeHandler(handler)
    script.wait_log("^psd_client: waiting for psd 0")


# ---- Packaging ----

@pytest.mark.skipif(not all(map(find_spec, ["pip", "setuptools", "wheel"])),
                    reason="needs pip, setuptools and wheel")
def test_a_wheel_from_the_checkout_works_by_itself(make_job):
    job = make_job(serving({"variables": {"a": 8}}))
    job.start_shards()
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    job.spawn("pip", [*pip, "wheel", "--no-build-isolation", "--no-deps", "--no-index", PACKAGE],
              env={"PSD_BUILD": os.path.relpath(BUILD, PACKAGE.parents[1])}).wait()
    wheel, = job.folder.glob("*.whl")
    release = job.spawn("version", [BUILD / "psd", "--version"]).wait().out.split()[1]
    assert wheel.name.startswith(f"psd_client-{release}-py3-none-linux_")
    with zipfile.ZipFile(wheel) as archive:
        assert archive.read("psd_client/libpsd.so.0") == LIBRARY.read_bytes()
        assert "psd_client/py.typed" in archive.namelist()

    venv.create(job.folder / "venv", system_site_packages=True, symlinks=True)
    pip[0] = job.folder / "venv/bin/python"
    job.spawn("pip", [*pip, "install", "--no-deps", "--no-index", "-I", wheel]).wait()
    script = "import psd_client; print(psd_client.Client('job.yaml').get('a'))"
    assert job.spawn("python", [pip[0], "-I", "-c", script]).wait().out == "8.0\n"
