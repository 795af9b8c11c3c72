# mypy: disable-error-code="import"
"""Joins a model's Embedding and EmbeddingBag modules to a Worker's slots."""

import contextlib
import dataclasses
import functools
from typing import Optional, Sequence

import torch
from torch.utils.data import get_worker_info

from ._client import Client, Slot, Work
from ._errors import InvalidError
from ._handle import Warnings
from ._tables import Keys
from ._torch_embedding import TableModule, table_name
from ._torch_state import Anchor, to_floats
from ._torch_watch import listed


class Link:
    """One module's source of rows. Each look-up of a training slot is a leaf of the graph, so
    autograd sums its gradient over backward passes, or leaves it None."""

    def __init__(self, name: str, module: TableModule, client: Client, warnings: Warnings) -> None:
        self.name, self.module = name, module
        self.is_frozen = not module.anchor.requires_grad
        self.has_tracked = self.has_pushed = False
        self._client, self._warnings = client, warnings
        self._slot: Optional[Slot] = None
        self._lookups: list[tuple[Keys, torch.Tensor]] = []

    def lookup(self, keys: Keys) -> torch.Tensor:
        """A frozen table's rows are at hand, so they need not travel."""
        module, slot = self.module, self._slot
        if slot is None:
            return module._tensor(keys, module._own_rows().lookup(keys), module._warn_of_gradient)
        if self.is_frozen:
            if module.anchor.requires_grad:
                raise InvalidError(f'the frozen table "{self.name}" was unfrozen; what is frozen '
                                   "must stay so for the whole job")
            return module._tensor(keys, module._own_rows().lookup(keys), None)
        if get_worker_info():
            raise InvalidError(f'a loader\'s process cannot look up "{self.name}", as it runs '
                               "ahead of the steps; have the dataset give ids")
        rows = module._tensor(keys, self._client.lookup(self.name, keys),
                              functools.partial(self._before_gradient, slot)
                              if slot.work is Work.TRAIN else None)
        if rows.requires_grad:
            self._lookups.append((keys, rows))
            self.has_tracked = True
        return rows

    def prefetch(self, keys: Keys) -> None:
        if self._slot and not self.is_frozen:
            self._client.prefetch(self.name, keys)

    def reset(self, slot: Optional[Slot] = None) -> None:
        if self._lookups:
            self.module.anchor.grad = None
        self._slot, self._lookups = slot, []

    def push(self) -> bool:
        """Returns whether any look-up had a gradient."""
        if not self._lookups or self._is_zeroed():
            return False
        if self.module.anchor.grad._version:
            self._warnings.give("rows' gradient", (
                "the script changed the parameters' gradients, as clipping does, but that does not "
                f'reach the rows of "{self.name}"; scale the loss, or set optimizer.clip_norm'))
        padding = self.module.padding_idx
        for keys, rows in self._lookups:
            if rows.grad is not None:
                used = ... if padding is None else keys != padding
                self._client.push_rows(self.name, keys[used], to_floats(rows.grad)[used])
        self.has_pushed = True
        return True

    def warn_of_penalty(self, gradient: torch.Tensor) -> None:
        self._warnings.give("penalty", (
            "the loss depends on parameters(), as a penalty does, but those leave out the rows of "
            f'"{self.name}"; penalise the rows that it returns'))

    def _is_zeroed(self) -> bool:
        mark = self.module.anchor.grad
        return mark is None or not mark.item()

    def _before_gradient(self, slot: Slot, gradient: torch.Tensor) -> None:
        """Leaves a mark in the anchor's gradient, too small to change a norm. If zero_grad() has
        wiped the last one, it meant the rows' gradients too."""
        if slot is not self._slot:
            raise InvalidError(f'backward() reached rows of "{self.name}" whose slot is over; call '
                               "it before push(), and detach() what is kept for a later slot")
        if self._is_zeroed():
            for _, rows in self._lookups:
                rows.grad = None
            anchor = self.module.anchor
            anchor.grad = anchor.new_full((1,), torch.finfo(anchor.dtype).tiny ** 0.5)


class Tables:
    def __init__(self, anchors: Sequence[Anchor], client: Client, warnings: Warnings) -> None:
        self._links = [Link(table_name(it.name.rpartition(".")[0]), it.module, client, warnings)
                       for it in anchors]
        self._warnings = warnings
        self._hooks = contextlib.ExitStack()
        self.declaration = {}
        for link in self._links:
            table, rows = link.module._table, link.module._own_rows()
            if link.is_frozen and not rows.keys.size:
                raise InvalidError(f'the table "{link.name}" is frozen and has no rows, so it '
                                   "would give only zeros; load() it first, or leave it unfrozen")
            self.declaration[link.name] = dataclasses.replace(
                table, first_rows=rows, expire_steps=None if link.is_frozen else table.expire_steps)

    def attach(self) -> None:
        for link in self._links:
            link.module._source = link

    def hand_over(self) -> None:
        """From the first slot on, the rows that the modules began with are out of date."""
        self.attach()
        for link in self._links:
            if not link.is_frozen:
                link.module._rows = None
            if link.module.anchor.requires_grad:
                self._hooks.callback(link.module.anchor.register_hook(link.warn_of_penalty).remove)

    def begin(self, slot: Slot) -> None:
        for link in self._links:
            link.reset(slot)

    def finish(self) -> bool:
        """Pushes the rows' gradients, and returns whether there were any."""
        pushed = [link.push() for link in self._links]
        for link in self._links:
            link.reset()
        return any(pushed)

    def end(self) -> None:
        self.detach()
        idle = [link.name for link in self._links if link.has_tracked and not link.has_pushed]
        if idle:
            self._warnings.give("idle table", (
                f"this worker looked up {listed(idle)}, but no backward() gave the rows a "
                "gradient, so it trained none of them"))

    def detach(self) -> None:
        self._hooks.close()
        for link in self._links:
            if link.module._source is link:
                link.reset()
                link.module._source = None
