"""Embedding, EmbeddingBag and load."""

import copy
import os
import pickle
import sys

import pytest

from harness import BUILD, ROOT, serving
from python_support import CLIENTS, ENVIRONMENT, needs_plain_library, python
from torch_support import output_of, own_model, torch

from torch import nn
from torch.testing import assert_close

from psd_client import InvalidError
from psd_client.torch import Embedding, EmbeddingBag, Worker, load

pytest_plugins = ["torch_support"]
pytestmark = needs_plain_library

RATE, STEPS = 0.1, 3
SGD = {"optimizer": {"name": "sgd", "learning_rate": RATE,
                     "embeddings": {"name": "sgd", "learning_rate": RATE}}, "train.steps": STEPS}
IDS = torch.tensor([[1, 2, 2], [0, 7, 1], [0, 0, 0]])
OFFSETS = torch.tensor([0, 2, 2, 6])


def path_of(job):
    return job.folder / "model.safetensors"


def fit(client, model, backward):
    with Worker(model, 32, client=client) as worker:
        for _ in worker.slots():
            backward(model)
            worker.push(0)


def pull(*outputs):
    sum((output.float() - 1).square().mean() for output in outputs).backward()


def pull_ids(model):
    pull(model(IDS))


def two_passes(table):
    output = table(IDS)
    output.sum().backward(retain_graph=True)
    pull(output, table(IDS[0]))


def zeroed_between(table, **options):
    first, second = table(IDS), table(IDS[1])
    pull(first)
    table.zero_grad(**options)
    pull(second)


def changed_in_place(table):
    ids = IDS.clone()
    output = table(ids)
    output *= 2
    pull(output)


def asked_for_the_outputs_gradient(table):
    output = table(IDS)
    slope, = torch.autograd.grad(output.square().sum(), output)
    pull(output + slope)


def weighted(bag):
    weights = torch.linspace(-1, 2, 9, requires_grad=True)
    pull(bag(IDS.flatten(), OFFSETS, weights))
    pull(bag(IDS[:1]) * weights.grad[0])


@pytest.mark.parametrize("kind, options, backward", [
    ("Embedding", {}, lambda table: pull(table(IDS.T[None].int()), table(IDS[0, 0]))),
    ("Embedding", {}, lambda table: pull(table(IDS), table(IDS[:0]).sum())),
    ("Embedding", {"padding_idx": 0}, pull_ids),
    ("Embedding", {}, two_passes),
    ("Embedding", {}, lambda table: zeroed_between(table, set_to_none=True)),
    ("Embedding", {}, lambda table: zeroed_between(table, set_to_none=False)),
    ("Embedding", {}, changed_in_place),
    ("Embedding", {}, asked_for_the_outputs_gradient),
    ("EmbeddingBag", {}, pull_ids),
    ("EmbeddingBag", {"padding_idx": 0}, pull_ids),
    ("EmbeddingBag", {"mode": "max"}, lambda bag: pull(bag(IDS.flatten().int(), OFFSETS.int()))),
    ("EmbeddingBag", {}, lambda bag: pull(bag(IDS.flatten(), OFFSETS), bag(IDS[0, :0], IDS[2]))),
    ("EmbeddingBag", {"mode": "sum", "padding_idx": 2}, weighted),
    ("EmbeddingBag", {"include_last_offset": True}, lambda bag: pull(bag(IDS[:2].flatten(),
                                                                         OFFSETS)))])
def test_a_table_learns_as_pytorchs_does(open_client, warned, kind, options, backward):
    torch.manual_seed(1)
    plain = getattr(nn, kind)(9, 4, **options)
    table = {"Embedding": Embedding, "EmbeddingBag": EmbeddingBag}[kind](4, **options)
    table.load_state_dict(plain.state_dict())
    job, client = open_client(SGD, shards=2)
    fit(client, table, backward)
    optimizer = torch.optim.SGD(plain.parameters(), RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        backward(plain)
        optimizer.step()
    load(table, path_of(job))
    assert_close(table.state_dict(), {"keys": torch.arange(9), "weight": plain.weight.data})
    assert not warned()


def test_only_ids_that_get_a_gradient_get_a_row(open_client):
    def backward(table):
        with torch.no_grad():
            unused = table(torch.tensor(1))
        table(torch.tensor(2))
        ids = torch.tensor([-2**63, 2**63 - 1, -1])
        output = table(ids) + unused + table(torch.tensor(3)).detach()
        ids.fill_(4)
        pull(output)

    job, client = open_client(SGD)
    fit(client, Embedding(2, padding_idx=-1), backward)
    assert output_of(job)["table.keys"].tolist() == [-2**63, 2**63 - 1]


def shared():
    torch.manual_seed(1)
    table = Embedding(4, scale=0.5)
    return nn.ModuleDict({"towers": nn.ModuleList([table, table]), "norm": nn.BatchNorm1d(3)})


def test_a_shared_table_is_stored_once_and_evaluates_as_it_loads(open_client, warned):
    job, client = open_client(SGD)
    model, unseen = shared(), IDS + 1

    def predict(model, ids):
        return model.norm(model.towers[0](ids) * model.towers[1](ids + 1))

    with Worker(model, 32, test=(1, lambda _: predict(model, unseen).sum()),
                client=client) as worker:
        for _ in worker.slots():
            pull(predict(model, IDS))
            worker.push(0)
        load(model, path_of(job))
    assert [name for name in sorted(output_of(job)) if "towers" in name] == [
        "towers.0.keys", "towers.0.weight"]
    fresh, copied = shared(), shared()
    load(fresh, path_of(job))
    copied.load_state_dict(fresh.state_dict())
    for other in model, fresh, copied, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert predict(other.eval(), unseen).sum().item() == pytest.approx(
            worker.result["test_loss"], 1e-6)
        assert not other.towers[0](torch.tensor(9)).any()
    assert not warned()


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_rows_take_the_models_dtype(open_client, dtype):
    model = nn.ModuleList([Embedding(2, scale=0), EmbeddingBag(2, scale=0)]).to(dtype)

    def backward(model):
        outputs = [table(IDS[:1, :1]) for table in model]
        assert {output.dtype for output in outputs} == {dtype}
        sum(output.sum() for output in outputs).backward()

    job, client = open_client(SGD)
    fit(client, model, backward)
    for name in "0.weight", "1.weight":
        assert_close(output_of(job)[name], torch.full((1, 2), -RATE * STEPS))


def test_fine_tuning_goes_on_from_a_file_with_new_ids_and_a_frozen_table(open_client):
    def build():
        torch.manual_seed(1)
        return nn.ModuleDict({"user": Embedding(2), "item": Embedding(2, expire_steps=2),
                              "top": nn.Linear(2, 1)})

    def train(model, ids):
        job, client = open_client(SGD, shards=2)
        fit(client, model, lambda model: pull(model.top(model.user(ids) + model.item(ids))))
        return job

    first, model = train(build(), torch.tensor([1, 2])), build()
    model["bias"] = Embedding(1)
    assert load(model, path_of(first), strict=False).missing_keys == ["bias.keys", "bias.weight"]
    model.item.requires_grad_(False)
    old, new = output_of(first), output_of(train(model, torch.tensor([2, 3])))
    assert new["user.keys"].tolist() == [1, 2, 3]
    assert torch.equal(new["user.weight"][0], old["user.weight"][0])
    assert not torch.equal(new["user.weight"][1], old["user.weight"][1])
    assert new["bias.weight"].shape == (0, 1)
    for name in "item.keys", "item.weight":
        assert torch.equal(new[name], old[name])
    assert torch.equal(model.item(torch.tensor([1, 2])), old["item.weight"])


def test_killing_a_worker_and_each_shard_changes_no_byte(make_job):
    script, settings = CLIENTS / "torch_ratings.py", {"sync.slots": 2, "train.shuffle": True}
    calm = make_job(own_model(settings))
    calm.start_shards()
    python(calm, script).wait()
    assert 0 < len(calm.weights()["user.keys"]) < len(calm.weights()["tags.keys"]) / 2

    job = make_job(own_model({**settings, "state": {"dir": "state", "every_steps": 3},
                              "timeouts.worker": 300}, workers=2, shards=3))
    shards, pauses = job.start_shards(), (8, 13, 17)
    survivor, victim = python(job, script, *pauses), python(job, script, 4, task=1)
    victim.wait_log("pausing")
    victim.kill()
    for task, step in enumerate(pauses):
        survivor.wait_log(f"pausing at {step}")
        os.waitid(os.P_PID, survivor.pid, os.WSTOPPED | os.WNOWAIT)  # Or it may stop after thaw.
        shards[task].kill()
        shards[task] = job.psd(task)
        survivor.thaw()
    survivor.wait()
    assert job.model() == calm.model()


def test_outside_a_slot_a_table_gives_zeros_at_first_and_then_says_what_to_do(open_client, warned):
    table, (job, client) = Embedding(4), open_client(SGD)
    uses = [lambda: table(IDS), table.state_dict, lambda: copy.deepcopy(table),
            lambda: pickle.dumps(table)]

    def refuse_all():
        for use in uses:
            with pytest.raises(InvalidError, match=r"Embedding\(4\) are in psd.*load\(model"):
                use()

    pull(table(IDS))
    assert ["learns only in a Worker's slot" in line for line in warned()] == [True]
    with Worker(table, 32, client=client) as worker:
        assert torch.equal(table(IDS), torch.zeros(3, 3, 4))
        with pytest.raises(RuntimeError, match="load before making that"):
            table.load_state_dict(table.state_dict())
        for _ in worker.slots():
            kept = table(IDS)
            pull(table(IDS))
            worker.push(0)
            refuse_all()
            with pytest.raises(InvalidError, match="whose slot is over"):
                pull(kept)
    uses.append(lambda: Worker(table, 32, client=open_client()[1]))
    refuse_all()
    load(table, path_of(job))
    assert table(IDS).all()


def clipped(table):
    pull_ids(table)
    nn.utils.clip_grad_norm_(table.parameters(), 1)


@pytest.mark.parametrize("model, backward, expected", [
    (lambda: Embedding(2), clipped, ["does not reach the rows"]),
    (lambda: Embedding(2), lambda table: pull(table(IDS).norm() + next(table.parameters()).norm()),
     ["penalise the rows"]),
    (lambda: Embedding(2), lambda table: table(IDS), ["trains nothing", "trained none of them"]),
    (lambda: nn.Embedding(100_000, 1), pull_ids, ["EmbeddingBag from psd_client.torch"]),
    (lambda: nn.Embedding(99_999, 1), pull_ids, [])])
def test_what_is_done_in_vain_gets_one_warning(open_client, warned, model, backward, expected):
    fit(open_client(SGD)[1], model(), backward)
    assert len(warned()) == len(expected)
    assert all(words in line for words, line in zip(expected, warned()))


def test_mistakes_in_a_job_say_what_to_do(open_client):
    def frozen(rows):
        model = nn.Sequential(Embedding(2).requires_grad_(False), nn.Linear(2, 1))
        model[0].load_state_dict({"weight": torch.ones(rows, 2)})
        return model

    def added(model):
        model.add_module("late", Embedding(2))
        pull(model[0](IDS), model.late(IDS))

    for model, backward, message in [
            (frozen(0), pull_ids, '"0" is frozen and has no rows'),
            (frozen(1), lambda model: pull_ids(model.requires_grad_()), '"0" was unfrozen'),
            (nn.Sequential(Embedding(2)), added, '"late.anchor" came into the model after')]:
        with pytest.raises(InvalidError, match=message):
            fit(open_client(SGD)[1], model, backward)
    table = Embedding(2)
    with Worker(table, 32, client=open_client(SGD)[1]) as worker:
        with pytest.raises(InvalidError, match="have the dataset give ids"):
            next(worker.loader(range(32), num_workers=1, collate_fn=lambda _: table(IDS)))


@pytest.mark.parametrize("mistake, error, message", [
    (lambda: Embedding(1000, 16), InvalidError, r"only the width, as in Embedding\(16\)"),
    (lambda: EmbeddingBag(1000, 16, mode="sum"), InvalidError, r"as in EmbeddingBag\(16\)"),
    (lambda: Embedding(num_embeddings=9, embedding_dim=2), InvalidError, "any int64 is an id"),
    (lambda: Embedding(2, sparse=True), InvalidError, "always sparse"),
    (lambda: Embedding(50_000), InvalidError, "width is 50000"),
    (lambda: EmbeddingBag(2, mode="average"), InvalidError, "one of sum, mean, max"),
    (lambda: Embedding(2)(IDS.float()), InvalidError, "torch.float32; expected a tensor of int"),
    (lambda: Embedding(2)(IDS > 0), InvalidError, "dtype bool"),
    (lambda: nn.init.normal_(Embedding(2).weight), AttributeError, "first values with `scale`"),
    (lambda: setattr(Embedding(2), "weight", nn.Linear(2, 2).weight), AttributeError, "to tie"),
    (lambda: Embedding(2).load_state_dict({"weight": torch.ones(3, 4)}), RuntimeError,
     "width is 2, not 4"),
    (lambda: load(nn.ModuleDict({"users": Embedding(19)}),
                  ROOT / "tests/golden/embeddings/init.safetensors"), InvalidError,
     r'(?s)does not fit.*Missing.*"users.weight".*Unexpected.*"user.weight"')])
def test_mistakes_with_a_module_say_what_to_do(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_the_example_learns_and_recommends(make_job):
    job, example = make_job(serving()), ROOT / "config/examples/recommender"
    launch = job.spawn("psd-launch", [
        BUILD / "psd-launch", "-c", f"{example}.yaml", "--run-dir", "example", "--json", "--",
        sys.executable, f"{example}.py"], env=ENVIRONMENT)
    assert launch.result()["validation_loss"] < 0.2  # The ratings' variance is 0.8.
    assert "warning" not in launch.log.lower()
    assert "should like" in python(job, f"{example}.py", "example/recommender.safetensors"
                                   ).wait().out
