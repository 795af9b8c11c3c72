"""Common PyTorch idioms either train as they do alone, or are named in an error or a warning."""

import copy

import pytest

from python_support import needs_plain_library
from torch_support import output_of, torch

from torch import nn
from torch.nn.functional import linear, mse_loss

from psd_client import InvalidError
from psd_client.torch import Worker

pytest_plugins = ["torch_support"]
pytestmark = needs_plain_library

SGD = {"optimizer": {"name": "sgd", "lr": 0.1}}
X = torch.arange(64 * 4).view(64, 4).sin()


def nothing():
    pass


def fit(model, client, before_push=nothing, after_push=nothing, **options):
    with Worker(model, len(X), client=client, **options) as worker:
        for rows in worker.slots():
            loss = mse_loss(model(X[rows]), X[rows].cos())
            loss.backward()
            before_push()
            worker.push(loss)
            after_push()
    return worker.result


def fit_alone(model):
    optimizer = torch.optim.SGD([it for it in model.parameters() if it.requires_grad], lr=0.1)
    for rows in torch.arange(64).split(32) * 10:
        optimizer.zero_grad()
        mse_loss(model(X[rows]), X[rows].cos()).backward()
        optimizer.step()
    return dict(model.state_dict())


class Lora(nn.Linear):
    """eval() folds the adapter into the frozen weight, and train() takes it out."""

    def __init__(self):
        super().__init__(4, 4)
        self.weight.requires_grad = False
        self.a, self.b = nn.Parameter(torch.randn(2, 4)), nn.Parameter(torch.zeros(4, 2))
        self.merged = False

    def train(self, mode=True):
        if mode == self.merged:
            self.weight.data += (-1 if mode else 1) * (self.b @ self.a).detach()
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.merged else linear(x, self.b @ self.a))


def test_evaluation_changes_no_bit_of_a_module_that_overrides_train(open_client):
    model = nn.Sequential(Lora(), nn.Dropout(), nn.Dropout().eval())
    unevaluated = copy.deepcopy(model)
    fit(unevaluated, open_client(SGD)[1])
    fit(model, open_client(SGD)[1], validation=(64, lambda rows: float(model[0].merged)))
    torch.testing.assert_close(model.state_dict(), unevaluated.state_dict(), rtol=0, atol=0)
    assert not model[0].merged
    assert [module.training for module in model] == [True, True, False]


class Taught(nn.Module):
    def __init__(self):
        super().__init__()
        self.student = nn.Linear(4, 4)
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)

    def teach(self):
        for mean, latest in zip(self.teacher.parameters(), self.student.parameters()):
            mean.data = mean.data * 0.9 + latest.data * 0.1

    def forward(self, x):
        self.teach()
        return self.student(x) + self.teacher(x)


def test_a_frozen_moving_average_matches_pytorch_once_it_is_a_statistic(open_client, warned):
    model = Taught()
    with pytest.raises(InvalidError, match=r'statistics=\["teacher.weight"\]'):
        fit(copy.deepcopy(model), open_client(SGD)[1])
    job, client = open_client({**SGD, "sync.slots": 2})
    expected = fit_alone(copy.deepcopy(model))
    fit(model, client, statistics=["teacher.*"])
    torch.testing.assert_close(output_of(job), expected)
    assert not warned()
    with pytest.raises(InvalidError, match=r'"teacher.weight" changed after push\(\)'):
        fit(model, open_client(SGD)[1], after_push=model.teach, statistics=["teacher.*"])


@pytest.mark.parametrize("write, at_push, found_by", [
    (lambda it: it.data.mul_(2), 5, 6),
    (lambda it: it[1].add_(1), 5, 6),
    (lambda it: it.data[1].add_(1), 5, 8),
    (lambda it: it.data[1].add_(1), 20, 20),
], ids=["all through data", "one element", "one through data", "after the last step"])
def test_a_write_to_a_large_frozen_parameter_is_an_error(open_client, write, at_push, found_by):
    model, pushes = nn.Linear(4, 4), []
    model.large = nn.Parameter(torch.ones(100_000), requires_grad=False)

    def after_push():
        pushes.append(True)
        if len(pushes) == at_push:
            write(model.large)

    with pytest.raises(InvalidError, match='frozen parameter "large" was changed'):
        fit(model, open_client()[1], after_push=after_push)
    assert at_push <= len(pushes) <= found_by


@pytest.mark.parametrize("view", [torch.t, torch.detach, lambda it: it[1:3, 2]])
def test_two_parameters_on_one_storage_are_refused(open_client, view):
    model = nn.Linear(4, 4)
    model.twin = nn.Parameter(view(model.weight))
    with pytest.raises(InvalidError, match='"(weight|twin)" are two tensors on one storage'):
        fit(model, open_client()[1])


def test_separate_parts_of_one_storage_train_as_in_pytorch(open_client):
    model, whole = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), torch.randn(4, 8) / 2
    model[0].weight, model[1].weight = nn.Parameter(whole[:, :4]), nn.Parameter(whole[:, 4:])
    job, client = open_client(SGD)
    expected = fit_alone(copy.deepcopy(model))
    fit(model, client)
    torch.testing.assert_close(output_of(job), expected)


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_max_norm_is_refused(open_client, kind):
    with pytest.raises(InvalidError, match='"words" has max_norm.*torch.renorm'):
        fit(nn.ModuleDict({"words": kind(8, 4, max_norm=1)}), open_client()[1])


@pytest.mark.parametrize("place", ["before_push", "after_push"])
def test_a_leftover_optimizer_gets_one_warning(open_client, warned, place):
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5)
    fit(model, open_client()[1], **{place: lambda: (optimizer.step(), scheduler.step())})
    warning, = warned()
    assert "optimizer.step() has no effect" in warning


@pytest.mark.parametrize("place", ["before_push", "after_push"])
def test_a_write_to_a_trained_parameter_gets_one_warning(open_client, warned, place):
    model = nn.Linear(4, 4)
    fit(model, open_client()[1], **{place: lambda: model.weight.data.clamp_(-0.01, 0.01)})
    warning, = warned()
    assert 'changed the parameter "weight"' in warning


def fit_with(change, step, model, client):
    """Calls `change` in that step, or with None before the loop."""
    with Worker(model, len(X), client=client) as worker:
        if step is None:
            change()
        for rows in worker.slots():
            if worker.slot.step == step:
                change()
            loss = mse_loss(model(X[rows]), X[rows].cos())
            loss.backward()
            worker.push(loss)


@pytest.mark.parametrize("step", [None, 5])
def test_weights_loaded_too_late_get_one_warning(open_client, warned, step):
    model, saved = nn.Linear(4, 4), nn.Linear(4, 4).state_dict()
    fit_with(lambda: model.load_state_dict(saved), step, model, open_client()[1])
    warning, = warned()
    assert 'changed the parameter "weight"' in warning and "before making the Worker" in warning


def test_a_parameter_that_each_slot_puts_back_gets_no_warning(open_client, warned):
    model = nn.Linear(4, 4)
    fit(model, open_client()[1], before_push=lambda: model.weight.detach().neg_().neg_())
    assert not warned()


def test_a_parameter_frozen_too_late_gets_one_warning(open_client, warned):
    model = nn.Linear(4, 4)
    fit_with(lambda: model.bias.requires_grad_(False), 5, model, open_client()[1])
    warning, = warned()
    assert 'froze "bias" after' in warning


@pytest.mark.parametrize("step", [None, 5, 19])
@pytest.mark.parametrize("name", ["1", "2"], ids=["replaced", "added"])
def test_a_module_that_comes_too_late_is_an_error(open_client, name, step):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    with pytest.raises(InvalidError, match=f'"{name}.weight" came into the model after'):
        fit_with(lambda: model.add_module(name, nn.Linear(4, 4)), step, model, open_client()[1])


@pytest.mark.parametrize("backward_until, clears", [(0, False), (5, False), (20, True)])
def test_a_push_without_a_gradient_gets_one_warning(open_client, warned, backward_until, clears):
    model = nn.Linear(4, 4)
    with Worker(model, len(X), client=open_client()[1]) as worker:
        for rows in worker.slots():
            loss = model(X[rows]).square().mean()
            if worker.slot.step < backward_until:
                loss.backward()
            if clears:
                model.zero_grad()
            worker.push(loss)
    warning, = warned()
    assert "loss.backward()" in warning


@pytest.mark.parametrize("compression, set_to_none", [("none", False), ("none", True),
                                                      ("bf16", True)])
@pytest.mark.parametrize("decay", [0, 0.1])
def test_an_unused_parameter_is_named_if_decay_moves_it(open_client, warned, decay, compression,
                                                        set_to_none):
    """`weight` is used, though its gradient is zero, and PyTorch would decay it too."""
    model = nn.Linear(4, 4)
    model.spare = nn.Linear(4, 4, bias=False)
    client = open_client({"optimizer.weight_decay": decay, "cluster.compression": compression})[1]
    with Worker(model, len(X), client=client) as worker:
        for _ in worker.slots():
            model.zero_grad(set_to_none)
            model(torch.zeros(4)).sum().backward()
            worker.push(0.0)
    assert ['has used "spare.weight", which' in it for it in warned()] == [True] * bool(decay)


@pytest.mark.parametrize("set_to_none", [False, True])
def test_a_sound_loop_gets_no_warning(open_client, warned, set_to_none):
    """It has an idle optimizer, another's that steps, and at times a gradient of zero."""
    model, other = nn.Sequential(Lora(), nn.BatchNorm1d(4)), nn.Linear(1, 1)
    optimizers = [torch.optim.SGD(it.parameters(), lr=0.1) for it in (model, other)]
    with Worker(model, len(X), client=open_client()[1]) as worker:
        for rows in worker.slots():
            optimizers[0].zero_grad(set_to_none)
            loss = mse_loss(model(X[rows]), X[rows].cos()) * (worker.slot.step % 3 != 2)
            loss.backward()
            optimizers[1].step()
            worker.push(loss)
    assert not warned()


def test_a_slot_of_one_row_is_foretold_to_batch_norm(open_client, warned):
    settings = {"sync.slots": 2, "train.batch_size": 61}
    fit(nn.Linear(4, 4), open_client(settings)[1])
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    assert fit(model, open_client({**settings, "train.drop_last": True})[1])["steps"] == 20
    assert not warned()
    with Worker(model, len(X), client=open_client(settings)[1]):
        warning, = warned()
    assert "only one row" in warning and "train.drop_last" in warning
