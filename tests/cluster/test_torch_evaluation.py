"""What a PyTorch script's evaluation reports."""

import csv

import pytest

from python_support import needs_plain_library
from torch_support import torch

from torch import nn

from psd_client import InvalidError
from psd_client.torch import Worker

pytest_plugins = ["torch_support"]
pytestmark = needs_plain_library

VARIED = torch.arange(64.0).sin() * 100
EVEN = torch.full((64,), 100.0)


def evaluate(client, score, **options):
    model = nn.Linear(1, 1)
    with Worker(model, 64, validation=(50, score), test=(64, score), evaluation_batch=7,
                client=client, **options) as worker:
        for _ in worker.slots():
            model(torch.ones(1)).backward()
            worker.push(1.0)
    return worker.result


def test_named_means_and_auc_reach_the_result_and_the_history(open_client):
    labels = VARIED + torch.arange(64.0).cos() * 100 > 0
    job, client = open_client({"sync.slots": 3, "train.history": "history.csv"})
    result = evaluate(client, lambda rows: {
        "loss": 1.0, "mae": VARIED[rows].abs().mean(), "accuracy": labels[rows].float().mean(),
        "auc": (VARIED[rows, None], labels[rows])}, metric="accuracy", means=["mae"])

    *_, last = csv.DictReader((job.folder / "history.csv").read_text().splitlines())
    for name, count in ("validation", 50), ("test", 64):
        scores, positive = VARIED[:count], labels[:count]
        for figure, values in [("mae", scores.abs()), ("accuracy", positive),
                               ("auc", scores[positive, None] > scores[~positive])]:
            expected = pytest.approx(values.float().mean().item(), 1e-5)
            assert result[f"{name}_{figure}"] == expected
            assert name == "test" or float(last[f"{name}_{figure}"]) == expected


FORMS = {"squared": lambda it: (it.abs().mean(), it.square().mean()),
         "squared twice": lambda it: (it.square().mean(), it.square().mean()),
         "named": lambda it: {"loss": 1.0, "rmse": it.square().mean().sqrt()},
         "root": lambda it: (it.square().mean(), it.square().mean().sqrt()),
         "root alone": lambda it: (1.0, it.square().mean().sqrt())}


@pytest.mark.parametrize("form, errors, said", [
    ("squared", VARIED, None), ("squared twice", VARIED, None), ("named", VARIED, None),
    ("root", VARIED, "gives its root"), ("root alone", VARIED, "gives its root"),
    ("root", EVEN, "gives its root"), ("squared", EVEN, "could not tell")])
def test_the_rmse_is_rooted_once_in_whichever_form_it_comes(open_client, warned, form, errors,
                                                            said):
    result = evaluate(open_client({"sync.slots": 2})[1], lambda rows: FORMS[form](errors[rows]),
                      metric="rmse")
    for name, count in ("validation", 50), ("test", 64):
        assert result[f"{name}_rmse"] == pytest.approx(errors[:count].square().mean().sqrt(), 1e-5)
    assert [said in warning for warning in warned()] == [True] * bool(said)


@pytest.mark.parametrize("score, message", [
    (lambda rows: {"mae": 1}, 'expected "loss"'),
    (lambda rows: {"loss": 1, "mae": 1}, r"pass means=\['mae'\]"),
    (lambda rows: {"loss": 1, "rmse": 1}, 'pass metric="rmse"'),
    (lambda rows: {"loss": 1, "auc": 0.5}, "auc is a pair"),
    (lambda rows: {"loss": 1, "auc": (rows, rows[:1])}, "one of each for each of the 7 rows"),
    (lambda rows: {"loss": 1, **({"mae": 1} if rows[0] else {})}, "same figures for every batch"),
    (lambda rows: (1, 2, 3), "return a dict"),
])
def test_a_result_that_would_be_lost_is_an_error(open_client, score, message):
    with pytest.raises(InvalidError, match=message):
        evaluate(open_client()[1], score)


def test_a_metric_that_was_not_declared_gets_one_warning(open_client, warned):
    assert evaluate(open_client()[1], lambda rows: (3.0, 0.5))["test_loss"] == 3
    warning, = warned()
    assert "second figure is ignored" in warning
