# mypy: disable-error-code="import"
"""Notices what a training loop does in vain, or would lose, now that psd holds the optimizer."""

import contextlib
import functools
import gc
import importlib
from typing import Any, Callable, Iterator, Optional, Sequence

import numpy as np
import torch

from ._arrays import Floats, Gradients, Variables
from ._client import Client, Slot
from ._errors import InvalidError
from ._handle import Warnings
from ._torch_state import Entry, ModelState, Trained, checksum, to_floats

AUDIT_INTERVAL_MAX = 256  # Slots.
NAMES_SHOWN_MAX = 5
LARGE_EMBEDDING_ROWS = 100_000


def listed(names: Sequence[str]) -> str:
    rest = len(names) - NAMES_SHOWN_MAX
    return (", ".join(f'"{name}"' for name in names[:NAMES_SHOWN_MAX])
            + (f" and {rest} more" if rest > 0 else ""))


def magnitude(values: Floats) -> float:
    return float(np.abs(values).sum(dtype=np.float64))


def warn_of_lone_rows(model: torch.nn.Module, client: Client, warnings: Warnings) -> None:
    """No error, as one row will do where it has many values for each channel, as an image has."""
    norms = [name for name, module in model.named_modules()
             if isinstance(module, torch.nn.modules.batchnorm._BatchNorm)]
    if norms and client.fewest_rows() == 1:
        warnings.give("lone row", (
            f"a slot will have only one row, on which batch norm ({listed(norms)}) fails unless "
            "the row has several values for each channel; set train.drop_last to true, with a "
            "train.batch_size of at least two rows for each slot"))


def warn_of_large_embeddings(state: ModelState, warnings: Warnings) -> None:
    """One that is tied to an output layer has a dense gradient anyway."""
    large = [entry.name for entry in state.trained
             if isinstance(entry.module, (torch.nn.Embedding, torch.nn.EmbeddingBag))
             and entry.module.num_embeddings >= LARGE_EMBEDDING_ROWS and not entry.other_names]
    if large:
        warnings.give("large embedding", (
            f"all of {listed(large)} travels to and from psd in every step; with Embedding or "
            "EmbeddingBag from psd_client.torch, only the rows that a slot uses do"))


@contextlib.contextmanager
def before_each_step(notice: Callable[[Any], None]) -> Iterator[None]:
    """Has `notice` called with any optimizer that is about to step."""
    register = getattr(importlib.import_module("torch.optim.optimizer"),
                       "register_optimizer_step_pre_hook", None)

    def step(optimizer: Any, original: Any, *arguments: Any, **keywords: Any) -> Any:
        notice(optimizer)
        return original(*arguments, **keywords)

    with contextlib.ExitStack() as undo:
        if register:
            undo.callback(register(lambda optimizer, *_: notice(optimizer)).remove)
        else:  # PyTorch 1 has no hooks.
            for found in gc.get_objects():
                if issubclass(type(found), torch.optim.Optimizer):
                    undo.callback(setattr, found, "step", found.step)
                    found.step = functools.wraps(found.step)(
                        functools.partial(step, found, found.step))
        yield


class Watch:
    """Reading the whole model costs too much for every slot, and a loop does much the same each
    time. So only some slots are audited: the 1st, 2nd, 4th and so on, and then every 256th.
    The others see only the writes that PyTorch counts, which leaves out those through `.data`."""

    def __init__(self, state: ModelState, warnings: Warnings) -> None:
        self._state, self._warnings = state, warnings
        self._slots = 0
        self._is_audit = False
        # Of what must not change before the next slot.
        self._checksums: dict[Entry, int] = {it: checksum(it.tensor) for it in state.trained}
        self._versions: dict[Entry, int] = {}
        self._put_back: set[Entry] = set()  # Those that an audit found written to, yet the same.
        self._writes: dict[str, int] = {}  # To each gradient, in this slot.
        self._has_trained = False
        self._epoch: Optional[int] = None
        # The parameters that have had no gradient yet, and their magnitudes at first.
        self._unused = {entry.name: magnitude(to_floats(entry.tensor)) for entry in state.trained}

    def optimizers(self) -> "contextlib.AbstractContextManager[None]":
        return before_each_step(self._see_optimizer)

    def _see_optimizer(self, optimizer: Any) -> None:
        ours = {id(entry.tensor) for entry in (*self._state.trained, *self._state.anchors)}
        if any(id(it) in ours for group in optimizer.param_groups for it in group["params"]):
            self._warnings.give("write", (
                "the script's optimizer.step() has no effect, as psd updates the parameters; "
                "remove it and any scheduler, and put their settings under `optimizer` in the "
                "cluster file"))

    def begin(self, slot: Slot) -> None:
        """Once the slot's values are loaded."""
        self._slots += 1
        self._is_audit = (self._slots & (self._slots - 1) == 0
                          or self._slots % AUDIT_INTERVAL_MAX == 0)
        self._checksums = {entry: checksum(entry.tensor)
                           for entry in (self._state.trained if self._is_audit else ())}
        self._versions = {entry: entry.tensor._version for entry in self._state.trained}
        if self._epoch is None:  # These may be compressed, which must not pass for decay.
            self._unused = {name: min(first, magnitude(slot.values[name]))
                            for name, first in self._unused.items()}
            self._epoch = slot.epoch
        elif slot.epoch > self._epoch + 1:  # This worker has now seen a whole epoch.
            self._warn_of_decay(slot.values)
            self._epoch = slot.epoch

    def before_push(self) -> None:
        for constant in self._state.constants:
            constant.check(thoroughly=self._is_audit)
        if self._is_audit:
            self._state.check_parameters()
            self._checksums.update((it, checksum(it.tensor)) for it in self._state.statistics)
        self._writes = {it.name: it.gradient_writes() for it in self._state.trained}

    def see_gradients(self, gradients: Gradients, has_rows: bool) -> None:
        """backward() may give zeros, as a hinge loss does, though hardly to all from the start. And
        zero_grad() may write to every gradient, so what was used has the most writes."""
        most = max(self._writes.values(), default=0)
        self._unused = {name: first for name, first in self._unused.items()
                        if not (self._writes[name] == most > 0 or gradients[name].any())}
        frozen = [it.name for it in self._state.trained
                  if not (it.tensor.requires_grad or gradients[it.name].any())]
        if frozen:
            self._warnings.give("frozen", (
                f"the script froze {listed(frozen)} after making the Worker, so any momentum and "
                "weight decay still apply, where PyTorch skips what is frozen; freeze it before"))
        if most > 0 and self._has_trained:
            return
        if has_rows or any(gradients[name].any() for name in self._writes):
            self._has_trained = True
        else:
            self._warnings.give("no gradient", (
                "no parameter has a gradient at push(), so this slot trains nothing; call "
                "loss.backward() before push(), and no zero_grad() between them"))

    def before_load(self) -> None:
        """Before psd's values overwrite the model's."""
        written = {it for it, version in self._versions.items() if it.tensor._version != version}
        changed = [it for it, expected in self._checksums.items()
                   if checksum(it.tensor) != expected]
        if self._is_audit:
            self._put_back |= written.difference(changed)
        changed += [it for it in self._versions if it in written and it not in self._put_back]
        self._checksums, self._versions = {}, {}
        for entry in changed:
            if isinstance(entry, Trained):
                self._warnings.give("write", (
                    f'the script changed the parameter "{entry.name}", which has no lasting '
                    "effect, as psd updates the parameters; load or set first values before making "
                    "the Worker, remove any optimizer.step(), and apply a constraint in forward()"))
                continue
            late = f'"{entry.name}" changed after push(), which is lost; change it before push()'
            if isinstance(entry.tensor, torch.nn.Parameter):
                raise InvalidError(late)
            self._warnings.give("late", late)

    def end(self, values: Variables) -> None:
        self._warn_of_decay(values)
        self._state.check_parameters()
        for constant in self._state.constants:
            constant.check(thoroughly=True)

    def _warn_of_decay(self, values: Variables) -> None:
        if not self._has_trained:  # That has a warning of its own.
            return
        shrunk = [name for name, first in self._unused.items() if magnitude(values[name]) < first]
        if shrunk:
            self._warnings.give("decay", (
                f"no slot of this worker has used {listed(shrunk)}, which weight decay shrinks "
                "all the same, where PyTorch skips a parameter without a gradient; freeze what "
                "is unused with requires_grad_(False), or give it weight_decay 0 in "
                "optimizer.groups"))
