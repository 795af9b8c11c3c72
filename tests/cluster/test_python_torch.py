"""psd_client.torch, and model files on their way to and from PyTorch."""

import contextlib
import copy
import csv
import io
import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BUILD, FULL, ROOT, read_safetensors, serving, synthetic_rows, training
from python_support import CLIENTS, ENVIRONMENT, needs_plain_library, python
from torch_support import ADAMW, load_file, output_of, own_model, save_file, torch

from torch import nn
from torch.nn.functional import cross_entropy

from clients.torch_models import build, build_exact, train
from psd_client import Client, InvalidError, RefusedError
from psd_client.torch import Worker

pytest_plugins = ["torch_support"]
pytestmark = needs_plain_library

STORED = ROOT / "tests/fixtures/unfinished-torch-v1"


def train_alone(model, x, y, optimizer, slots):
    """20 steps of plain PyTorch. Batch-norm sees a slot at a time, as it sees a process's rows
    under DDP, and its statistics are the slots' mean."""
    for step in range(20):
        optimizer.zero_grad()
        before, after = copy.deepcopy(dict(model.named_buffers())), []
        for rows in (torch.arange(32) + step * 32 % len(x)).chunk(slots):
            model.load_state_dict(before, strict=False)
            (cross_entropy(model(x[rows]), y[rows]) / slots).backward()
            after.append(copy.deepcopy(dict(model.named_buffers())))
        model.load_state_dict({name: sum(it[name] for it in after) / slots for name in before},
                              strict=False)
        optimizer.step()
    return model.state_dict()


def test_two_workers_match_one_process_over_20_steps(make_job):
    sgd = {"lr": 0.01, "momentum": 0.9, "weight_decay": 0.01}
    job = make_job(own_model({"optimizer": {"name": "sgd", **sgd}}, workers=2))
    shard, = job.start_shards()
    other = python(job, CLIENTS / "torch_models.py", "convnet", task=1)
    model, x, y = build("convnet")
    train(model, x, y, client=Client(job.file, 0))
    other.wait()
    shard.wait()

    alone = build("convnet")[0]
    expected = train_alone(alone, x, y, torch.optim.SGD(alone.parameters(), **sgd), slots=2)
    torch.testing.assert_close(model.state_dict(), expected, rtol=1e-4, atol=1e-5)


def test_buffers_and_frozen_and_tied_parameters_come_out_as_in_pytorch(open_client):
    job, client = open_client({"sync.slots": 2}, shards=3)
    model, x, y = build("assorted")
    model.dropout.p = 0
    alone, loaded, first = copy.deepcopy(model), copy.deepcopy(model), copy.deepcopy(model)
    train(model, x, y, client=client)

    written = output_of(job)
    loaded.load_state_dict(written)
    expected = train_alone(alone, x, y, torch.optim.AdamW(alone.parameters(), **ADAMW), slots=2)
    torch.testing.assert_close(loaded.state_dict(), expected, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert loaded.norm.num_batches_tracked == 20
    assert torch.equal(written["frozen.weight"], first.frozen.weight)
    assert torch.equal(written["first.weight"], written["second.weight"])
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_slot_has_no_constant_and_a_tied_weight_once(open_client):
    model, x, _ = build("assorted")
    with Worker(model, len(x), client=open_client()[1]) as worker:
        next(worker.slots())
        assert list(worker.slot.gradients) == [
            "first.weight", "first.bias", "second.bias", "norm.weight", "norm.bias",
            "norm.running_mean", "norm.running_var", "norm.num_batches_tracked"]
        assert worker.slot.gradients.flat.size == 36 + 6 * 6 + 1


def test_a_constant_may_hold_infinity(open_client):
    job, client = open_client(shards=2)
    model, x, y = build("assorted")
    model.register_buffer("causal", torch.full((4, 4), -torch.inf).triu(1))
    train(model, x, y, client=client)
    assert torch.equal(output_of(job)["causal"], torch.full((4, 4), -torch.inf).triu(1))


def test_the_output_says_that_it_is_pytorchs(open_client):
    job, client = open_client()
    train(*build("assorted"), client=client, metadata={"note": "mine"})
    _, metadata = read_safetensors(job.folder / "model.safetensors")
    assert (metadata["format"], metadata["note"]) == ("pt", "mine")


@pytest.mark.parametrize("name", ["plain", "assorted"])
def test_a_job_that_the_released_client_stored_ends_as_it_would_have(make_job, name):
    """Never regenerate the fixture: add another."""
    job = make_job(json.loads((STORED / "job.yaml").read_text()))
    shutil.copytree(STORED / name, job.folder / "state")
    job.start_shards()
    model, x, y = build_exact(name)
    assert train(model, x, y, client=Client(job.file, 0))["resumed_from"] == 8
    released = load_file(STORED / f"{name}.safetensors")
    torch.testing.assert_close(output_of(job), released)
    torch.testing.assert_close(dict(model.state_dict()), released, check_dtype=False)


@pytest.mark.parametrize("tensor", ["first.weight", "frozen.weight"])
def test_a_worker_with_other_first_values_is_told_about_the_seed(open_client, tensor):
    job, client = open_client(workers=2)
    model, x, _ = build("assorted")
    other = copy.deepcopy(model)
    other.state_dict()[tensor].add_(1)
    with ThreadPoolExecutor() as threads, contextlib.closing(client):
        threads.submit(Worker, model, len(x), client=client)
        job.wait_joined(0)
        with pytest.raises(RefusedError, match=r"first values differ.*torch\.manual_seed"):
            Worker(other, len(x), client=Client(job.file, 1))
        with pytest.raises(RefusedError, match="number of training rows is 63"):
            Worker(model, 63, client=Client(job.file, 1))


def test_compression_leaves_constants_exact(open_client):
    job, client = open_client({"cluster.compression": "bf16"})
    model, x, y = build("assorted")
    first = copy.deepcopy(model.state_dict())
    train(model, x, y, client=client)
    for state in (output_of(job), model.state_dict()):
        for name in ("frozen.weight", "order", "mask"):
            assert torch.equal(state[name].float(), first[name].float())
        assert state["norm.num_batches_tracked"] == 20


def test_killing_a_worker_and_psd_changes_no_bit(open_client, make_job):
    settings = {"sync.slots": 2, "train.shuffle": True}
    calm, client = open_client(settings)
    train(*build("assorted"), client=client)

    job = make_job(own_model({**settings, "state": {"dir": "state", "every_steps": 4},
                              "timeouts.worker": 300}, workers=2))
    shard, = job.start_shards()
    script = [CLIENTS / "torch_models.py", "assorted"]
    survivor, victim = python(job, *script, 14), python(job, *script, 6, task=1)
    victim.wait_log("pausing")
    victim.kill()
    survivor.wait_log("pausing")
    os.waitid(os.P_PID, survivor.pid, os.WSTOPPED | os.WNOWAIT)  # Else it could stop after thaw.
    shard.kill()
    shard, = job.start_shards()
    returned = python(job, *script, task=1)
    survivor.thaw()
    for process in (survivor, returned, shard):
        process.wait()
    torch.testing.assert_close(output_of(job), output_of(calm), rtol=0, atol=0)


def test_a_job_stopped_before_its_first_values_ends_the_loop_quietly(open_client):
    job, client = open_client()
    model, x, _ = build("assorted")
    client.join()
    job.wait_until(lambda: job.status()["workers"][0]["state"] == "joining")
    job.ask("stop")
    with Worker(model, len(x), client=client) as worker:
        assert list(worker.slots()) == []
    assert worker.result["state"] == "stopped"


def test_backward_adds_straight_into_the_slots_buffer(open_client):
    model, x, y = build("assorted")
    with Worker(model, len(x), client=open_client()[1]) as worker:
        rows = next(worker.slots())
        cross_entropy(model(x[rows]), y[rows]).backward()
        gradient = worker.slot.gradients["first.bias"]
        assert gradient.any() and model.first.bias.grad.data_ptr() == gradient.ctypes.data


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_gradient_made_elsewhere_is_copied(open_client, dtype):
    job, client = open_client({"optimizer": {"name": "sgd", "lr": 1}})
    model = nn.Linear(1, 1, bias=False, dtype=dtype)
    nn.init.zeros_(model.weight)
    with Worker(model, 64, client=client) as worker:
        for _ in worker.slots():
            model.zero_grad(set_to_none=True)
            model.weight.sum().backward()
            worker.push(0.0)
    assert model.weight.item() == output_of(job)["weight"].item() == -20


def test_a_gradient_whose_data_is_replaced_is_copied(open_client):
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    client = open_client({"optimizer": {"name": "sgd", "lr": 1}})[1]
    with Worker(model, 64, client=client) as worker:
        for _ in worker.slots():
            (5 * model.weight.sum()).backward()
            model.weight.grad.data = model.weight.grad.data.clamp(-1, 1)
            worker.push(0.0)
    assert model.weight.item() == -20


def test_a_scripted_module_trains(open_client):
    model = torch.jit.script(nn.Linear(1, 1, bias=False))
    nn.init.zeros_(model.weight)
    client = open_client({"optimizer": {"name": "sgd", "lr": 1}})[1]
    with Worker(model, 64, client=client) as worker:
        for _ in worker.slots():
            model(torch.ones(1)).backward()
            worker.push(0.0)
    assert model.weight.item() == -20


def test_evaluation_scores_the_model_in_eval_mode(open_client):
    model, x, y = build("assorted")

    def score(rows):
        logits = model(x[rows])
        return cross_entropy(logits, y[rows]), (logits.argmax(1) == y[rows]).float().mean()

    result = train(model, x, y, client=open_client()[1], validation=(10, score), test=(64, score),
                   metric="accuracy", evaluation_batch=7)
    assert model.dropout.training
    model.eval()
    for name, count in [("validation", 10), ("test", 64)]:
        expected = [figure.item() for figure in score(torch.arange(count))]
        assert [result[f"{name}_loss"], result[f"{name}_accuracy"]] == pytest.approx(expected, 1e-5)


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(6, 6)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls = self.calls + 1
        return super().forward(x)


def test_a_buffer_that_changes_must_be_named_as_a_statistic(open_client):
    _, x, y = build("assorted")
    with pytest.raises(InvalidError, match=re.escape('pass statistics=["calls"]')):
        train(Counting(), x, y, client=open_client()[1])
    job, client = open_client({"sync.slots": 2})
    train(Counting(), x, y, client=client, statistics=["calls"])
    assert output_of(job)["calls"] == 20


def test_unfreezing_is_refused(open_client):
    model, x, _ = build("assorted")
    with Worker(model, len(x), client=open_client()[1]) as worker:
        next(worker.slots())
        with pytest.raises(InvalidError, match=r"the loss has shape \(2,\)"):
            worker.push(torch.zeros(2))
        model.frozen.requires_grad_(True)
        with pytest.raises(InvalidError, match='"frozen.weight" was changed or unfrozen'):
            worker.push(0.0)


@pytest.mark.parametrize("buffer, message", [
    (nn.Parameter(torch.tensor(-torch.inf)), "not finite"),
    (torch.tensor(1e300, dtype=torch.float64), "too large for float32"),
    (torch.tensor(2**24 + 1), "integers too large"),
    (torch.tensor(1j), "not a dense tensor of real numbers"),
])
def test_what_float32_cannot_hold_is_refused(make_job, buffer, message):
    model = nn.Linear(1, 1)
    is_trained = isinstance(buffer, nn.Parameter)
    (model.register_parameter if is_trained else model.register_buffer)("odd", buffer)
    with pytest.raises(InvalidError, match=f'"odd" .*{message}'):
        Worker(model, 64, client=Client(make_job(own_model()).file, 0))


class Layers(nn.Module):
    """psd-worker's model for harness.training()."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(5, 10), nn.Linear(10, 1)])

    def forward(self, x):
        return self.layers[1](self.layers[0](x).tanh())


def test_psd_workers_model_predicts_the_same_in_pytorch(make_job):
    job = make_job(training({"data.normalize": "none"}))
    job.run()
    out = job.spawn("predict", [BUILD / "psd-worker", "predict", "model.safetensors", "data.csv"])
    predictions = [float(row["prediction"]) for row in csv.DictReader(io.StringIO(out.wait().out))]
    model = Layers()
    model.load_state_dict(load_file(job.folder / "model.safetensors"))
    expected = model(torch.tensor(synthetic_rows())[:, :5]).flatten().tolist()
    assert predictions == pytest.approx(expected, abs=1e-5)


def test_a_file_from_pytorch_is_psd_workers_first_values(make_job):
    job = make_job(training({"data.normalize": "none", "model.init": "start.safetensors",
                             "optimizer": {"name": "sgd", "lr": 0.1},
                             "train.epochs": 1, "train.batch_size": 60}))
    model, table = Layers(), torch.tensor(synthetic_rows())
    save_file(model.state_dict(), job.folder / "start.safetensors")
    job.run()
    nn.functional.mse_loss(model(table[:, :5]), table[:, 5:]).backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    torch.testing.assert_close(output_of(job), dict(model.state_dict()))


@pytest.mark.skipif(not FULL, reason="a long run: set PSD_TEST_FULL=1")
def test_the_example_passes_89_percent(make_job):
    examples = ROOT / "config/examples"
    launch = make_job(serving()).spawn("psd-launch", [
        BUILD / "psd-launch", "-c", examples / "convnet.yaml", "--run-dir", "convnet", "--json",
        "--", sys.executable, examples / "convnet.py"], env=ENVIRONMENT)
    assert launch.result(seconds=900)["test_accuracy"] > 0.89
