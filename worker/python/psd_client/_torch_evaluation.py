# mypy: disable-error-code="import"
"""Scores an evaluation slot with the script's function."""

import contextlib
import math
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Optional, Sequence, Union

import numpy as np
import torch

from . import _convert
from ._client import Slot, Work, is_root_of
from ._convert import RowCount
from ._errors import InvalidError
from ._handle import Warnings
from ._torch_state import Constant

Figure = Union[float, torch.Tensor]
Score = Callable[[torch.Tensor], Union[Figure, tuple[Figure, Figure], Mapping[str, Any]]]

TRIAL_GROUPS = 8
ADVICE = 'return {"loss": loss, "rmse": rmse}, which leaves no doubt'


def to_float(what: str, figure: Figure) -> float:
    if not isinstance(figure, torch.Tensor):
        return float(figure)
    if figure.numel() != 1:
        raise InvalidError(f"{what} has shape {tuple(figure.shape)}; expected one number, the "
                           "mean over the rows")
    return float(figure.item())


def to_array(values: object) -> Any:
    return values.detach().to("cpu", torch.float32).numpy() if isinstance(
        values, torch.Tensor) else values


@contextlib.contextmanager
def eval_mode(model: torch.nn.Module, constants: Sequence[Constant]) -> Iterator[None]:
    """A module that overrides train() may fold an adapter into a frozen weight and take it out
    again. That rounds, so such weights are put back from a copy: else the bits would depend on how
    often a worker has evaluated."""
    modes = [(module, module.training) for module in model.modules()]
    exposed = {inner for module, _ in modes if type(module).train is not torch.nn.Module.train
               for inner in module.modules()}
    copies = [(it, it.tensor.detach().clone()) for it in constants if it.module in exposed]
    model.eval()
    copies = [(it, copy) for it, copy in copies if not torch.equal(it.tensor, copy)]
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:  # Parents come first, and set their children too.
            if module.training != training:
                module.train(training)
        for module, training in modes:  # One with two parents may have been set again.
            module.training = training
        for constant, copy in copies:
            constant.tensor.detach().copy_(copy)


def gives_root(score: Score, rows: int, batch: int) -> Optional[bool]:
    """Whether a function that returns a pair gives the RMSE rather than the mean squared error, or
    None if a trial cannot tell. Only the second, over two groups of rows, is the groups' mean."""
    size = 2 if min(rows, batch) >= 4 else 1
    groups = torch.arange(min(rows // size, TRIAL_GROUPS) * size).split(size)
    first = score(groups[0])
    if not isinstance(first, tuple):
        return False

    def pair(result: Any) -> tuple[float, float]:
        return to_float("the loss", result[0]), to_float("the metric", result[1])

    pairs = [pair(first), *(pair(score(group)) for group in groups[1:])]
    errors = [error for _, error in pairs]
    low, high = min(errors), max(errors)
    mean, root = (low + high) / 2, math.hypot(low, high) / math.sqrt(2)
    if batch > 1 and root - mean > 1e-5 * mean:
        _, both = pair(score(torch.cat([groups[errors.index(low)], groups[errors.index(high)]])))
        for expected, verdict in (mean, False), (root, True):
            if abs(both - expected) < (root - mean) / 10:
                return verdict
    return True if all(is_root_of(error, loss) for loss, error in pairs) else None


class Batch(NamedTuple):
    """What the script's function gave for some rows."""

    means: dict[str, float]  # For the metric "rmse", the squared error.
    ranking: Optional[tuple[Any, Any]]


class Evaluator:
    def __init__(self, model: torch.nn.Module, constants: Sequence[Constant], warnings: Warnings,
                 metric: Optional[str], batch: int,
                 sets: Mapping[Work, Optional[tuple[RowCount, Score]]]) -> None:
        self._model, self._constants, self._warnings = model, constants, warnings
        self._metric, self._batch = metric, batch
        self._sets = {work: pair for work, pair in sets.items() if pair is not None}
        self._gives_root: dict[Work, bool] = {}
        if _convert.count("evaluation_batch", batch) == 0:
            raise InvalidError("evaluation_batch is 0; expected at least one row")
        for pair in self._sets.values():
            if not isinstance(pair, tuple) or len(pair) != 2 or not callable(pair[1]):
                raise InvalidError("validation and test are each a pair: a row count and a "
                                   "function")

    def examine_rmse(self, own_rows: Callable[[RowCount], int]) -> None:
        """A pair's second figure should be the squared error, but the metric's name invites its
        root. This finds out before the first step, when every worker has the same values."""
        for work, (rows, score) in self._sets.items():
            if self._metric != "rmse" or work in self._gives_root or own_rows(rows) == 0:
                continue
            try:
                with eval_mode(self._model, self._constants):
                    verdict = gives_root(score, own_rows(rows), self._batch)
            except Exception:  # It may need more rows. A real fault shows in the first evaluation.
                verdict = None
            self._gives_root[work] = bool(verdict)
            if verdict:
                self._warnings.give("root", (
                    'for the metric "rmse" a pair should hold the mean squared error, but the '
                    "evaluation gives its root; psd_client squares that, so that the RMSE is not "
                    f"rooted twice. Better {ADVICE}"))
            elif verdict is None:
                self._warnings.give("unknown root", (
                    'for the metric "rmse" a pair must hold the mean squared error, or the RMSE is '
                    f"rooted twice, and a trial could not tell whether it does; {ADVICE}"))

    def evaluate(self, slot: Slot) -> dict[str, Any]:
        """The arguments of Client.push."""
        parts = torch.from_numpy(slot.rows).split(self._batch)
        score = self._sets[slot.work][1]
        with eval_mode(self._model, self._constants):
            batches = [self._read(score(rows), slot.work, len(rows)) for rows in parts]
        if len({(frozenset(it.means), it.ranking is None) for it in batches}) > 1:
            raise InvalidError("an evaluation must give the same figures for every batch")
        names = list(batches[0].means)
        means = dict(zip(names, np.average([[it.means[name] for name in names] for it in batches],
                                           axis=0, weights=[len(rows) for rows in parts])))
        rankings = [it.ranking for it in batches if it.ranking]
        return {"loss": means.pop("loss"), "metric": means.pop(self._metric or "", None),
                "means": means, "auc": tuple(map(np.concatenate, zip(*rankings))) or None}

    def _read(self, result: object, work: Work, rows: int) -> Batch:
        is_named = isinstance(result, Mapping)
        figures = dict(result) if isinstance(result, Mapping) else self._name(result)
        if "loss" not in figures:
            raise InvalidError(f'an evaluation gave {list(figures)}; expected "loss" among them')
        for metric in "accuracy", "rmse":
            if metric in figures and metric != self._metric:
                raise InvalidError(f'an evaluation gave "{metric}"; pass metric="{metric}", or '
                                   "report it under another name, given in `means`")
        auc = figures.pop("auc", None)
        if isinstance(auc, (tuple, list)):
            auc = tuple(map(to_array, auc))
        means = {name: to_float(f"an evaluation's {name}", it) for name, it in figures.items()}
        if "rmse" in means and (is_named or self._gives_root.get(work)):
            means["rmse"] *= means["rmse"]
        return Batch(means, None if auc is None else _convert.ranking(auc, rows))

    def _name(self, result: object) -> dict[str, Any]:
        figures = result if isinstance(result, tuple) else (result,)
        if len(figures) > 2:
            raise InvalidError(f"an evaluation gave {len(figures)} figures; for more than the loss "
                               "and the metric, return a dict, and name the others in `means`")
        if len(figures) == 2 and not self._metric:
            self._warnings.give("no metric", "an evaluation's second figure is ignored; say what "
                                'it is with metric="accuracy" or "rmse", or return a dict')
        return dict(zip(["loss", self._metric] if self._metric else ["loss"], figures))
