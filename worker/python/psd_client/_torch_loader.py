# mypy: disable-error-code="import"
"""Loads slots' batches ahead, in a DataLoader's processes.

A batch is a function of its slot's step and index, so it can be loaded before psd deals the slot.
Which indexes will come is a guess. A wrong one costs time and changes no result.
"""

import collections
import functools
import multiprocessing
import os
import random
import threading
from typing import Any, Callable, Iterator, Mapping, Optional

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate, get_worker_info

from ._client import Preview, Slot
from ._convert import count
from ._errors import InvalidError

Key = tuple[int, int]  # A slot's step and index.

LOADING_STREAM = 0x9E3779B97F4A7C15  # Else augmentation would draw the same numbers as dropout.
PREFETCH_FACTOR = 2
DECIDED_BY = {"batch_size": "train.batch_size", "shuffle": "train.shuffle",
              "drop_last": "train.drop_last", "generator": "train.seed", "sampler": "psd",
              "batch_sampler": "psd", "in_order": "psd"}


def check_dataset(dataset: Any, rows: int) -> None:
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
        raise InvalidError(f"the dataset is a {type(dataset).__name__}; expected one that can be "
                           "indexed, as psd deals row numbers")
    if hasattr(dataset, "__len__") and len(dataset) != rows:
        raise InvalidError(f"the dataset has {len(dataset)} rows, but this worker declared {rows}")


def seed_others(seed: int) -> None:
    """The global generators that augmentation uses beside PyTorch's."""
    random.seed(seed)
    np.random.seed(seed >> 32)  # PyTorch starts the same generator from the low half.


class Batches:
    """The DataLoader's dataset. Its index is a whole slot, or None for nothing."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self._dataset, self._collate = dataset, collate

    def __getitem__(self, slot: Optional[Preview]) -> Any:
        if slot is None:
            return None
        torch.default_generator.manual_seed(slot.seed ^ LOADING_STREAM)
        seed_others(slot.seed ^ LOADING_STREAM)
        rows, fetch_all = slot.rows.tolist(), getattr(self._dataset, "__getitems__", None)
        return self._collate(fetch_all(rows) if fetch_all else [self._dataset[it] for it in rows])


def unchanged(batch: Any) -> Any:
    return batch


def exit_with_parent() -> None:
    """A DataLoader's process notices only after seconds, and never while it waits to send."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)


def start_process(own_start: Optional[Callable[[int], None]], number: int) -> None:
    threading.Thread(target=exit_with_parent, daemon=True).start()
    info = get_worker_info()
    object.__setattr__(info, "dataset", info.dataset._dataset)  # Scripts expect their own there.
    if own_start:
        own_start(number)


class Forecast:
    """Guesses that a worker will keep the indexes that it had in both of its last two steps. One
    that it had just once was probably overdue elsewhere."""

    def __init__(self) -> None:
        self._step: Optional[int] = None
        self._held: collections.deque[set[int]] = collections.deque(maxlen=3)  # By step.

    def after(self, slot: Slot, length: int) -> list[Key]:
        """Notes the slot, and returns those likely to follow it."""
        if slot.step != self._step:
            self._step = slot.step
            self._held.append(set())
        *earlier, current = self._held
        current.add(slot.index)
        usual = sorted(set.intersection(*earlier) or earlier[-1] if earlier else current)
        keys = [(slot.step, index) for index in usual if index > slot.index]
        keys += [(slot.step + 1 + at // len(usual), usual[at % len(usual)]) for at in range(length)]
        return keys[:length]


class Loader:
    """A DataLoader answers in order, and takes one request for each answer. So when there is
    nothing to ask for, a blank request keeps the place."""

    def __init__(self, dataset: Any, preview: Callable[[int, int], Optional[Preview]],
                 processes: int, collate: Optional[Callable[[list[Any]], Any]],
                 options: Mapping[str, Any]) -> None:
        for name in options:
            if name in DECIDED_BY:
                raise InvalidError(f"loader() takes no {name}, as {DECIDED_BY[name]} decides that")
        if count("num_workers", processes):
            # Any other way of starting runs the script again, unless that guards against it.
            options = {"multiprocessing_context": "fork", **options,
                       "prefetch_factor": options.get("prefetch_factor") or PREFETCH_FACTOR,
                       "worker_init_fn": functools.partial(start_process,
                                                           options.get("worker_init_fn"))}
        self._preview, self._forecast = preview, Forecast()
        self._depth = processes * options.get("prefetch_factor", 0) if processes else 0
        self._wanted: dict[Key, Preview] = {}  # The most urgent first.
        self._asked: collections.deque[Optional[Key]] = collections.deque()
        self._loaded: dict[Key, Any] = {}
        self._loader = DataLoader(Batches(dataset, collate or default_collate), batch_size=None,
                                  sampler=self._requests(), collate_fn=unchanged,
                                  num_workers=processes, **options)
        self._answers: Any = None

    def batch(self, slot: Slot) -> Any:
        key, known = (slot.step, slot.index), self._wanted
        self._wanted = {key: Preview(slot.rows, slot.seed)}
        for guess in self._forecast.after(slot, self._depth):
            if preview := known.get(guess) or self._preview(*guess):
                self._wanted[guess] = preview
        self._loaded = {it: batch for it, batch in self._loaded.items() if it in self._wanted}
        if self._answers is None:
            self._answers = iter(self._loader)
        while key not in self._loaded:
            self._receive()
        while self._asked and self._asked[0] is None and self._unasked():
            self._receive()
        del self._wanted[key]
        return self._loaded.pop(key)

    def close(self) -> None:
        """Ends the processes now, though a traceback may still refer to their iterator."""
        answers, self._answers = self._answers, None
        if hasattr(answers, "_shutdown_workers"):
            answers._shutdown_workers()

    def _unasked(self) -> Optional[Key]:
        return next((key for key in self._wanted
                     if key not in self._loaded and key not in self._asked), None)

    def _requests(self) -> Iterator[Optional[Preview]]:
        while True:
            key = self._unasked()
            self._asked.append(key)
            yield self._wanted[key] if key else None

    def _receive(self) -> None:
        batch = next(self._answers)
        key = self._asked.popleft()
        if key in self._wanted:
            self._loaded[key] = batch
