"""The NumPy client: libpsd's calls as methods."""

import ctypes
import enum
import json
import math
from dataclasses import dataclass
from typing import (Any, Collection, Iterable, Iterator, Literal, Mapping, NamedTuple, Optional,
                    SupportsFloat, Union)

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _convert, _library
from ._arrays import Floats, Gradients, Place, Variables, borrow, check_array, release_unused
from ._convert import Ranking, RowCount, SharedValue, Text
from ._errors import Error, InvalidError
from ._handle import Handle, Warnings
from ._library import library
from ._tables import Table, declare_tables, to_keys

WORK_END = 3


class Work(enum.Enum):
    TRAIN = 0
    VALIDATE = 1
    TEST = 2


@dataclass(frozen=True, eq=False)
class Slot:
    """A piece of work. `values` and `gradients` are libpsd's memory, and last until push()."""

    work: Work
    step: int
    epoch: int
    index: int
    seed: int
    rows: NDArray[np.int64]
    values: Variables
    _gradients: Optional[Gradients]

    @property
    def gradients(self) -> Gradients:
        """Zero at first; to be set to the mean gradient over the rows."""
        if self._gradients is None:
            raise InvalidError("an evaluation slot has no gradients; see the slot's `work`")
        return self._gradients

    def _expire(self) -> None:
        self.values._expire()
        if self._gradients is not None:
            self._gradients._expire()


class Preview(NamedTuple):
    """What a training slot's data depends on."""

    rows: NDArray[np.int64]
    seed: int


def rows_of(slot: _library.Slot) -> NDArray[np.int64]:
    rows = np.empty(slot.row_count, np.int64)
    ctypes.memmove(rows.ctypes.data, slot.rows, rows.nbytes)
    return rows


def preview_of(slot: "ctypes._Pointer[_library.Slot]") -> Optional[Preview]:
    return Preview(rows_of(slot.contents), slot.contents.seed) if slot else None


def is_root_of(metric: float, loss: float) -> bool:
    return math.isclose(metric * metric, loss, rel_tol=1e-5) and not math.isclose(
        metric, loss, rel_tol=1e-3)


class Progress(NamedTuple):
    """The job as last heard of. A figure that is not known yet is NaN."""

    step: int
    steps: int
    epoch: int
    epochs: int
    loss: float
    validation_loss: float
    validation_metric: float
    applied: int
    stale: int
    duplicate: int


class Client:
    """A worker of a psd cluster, or just a user of its shared variables.

        with Client() as client:
            client.declare({"w": w}, rows=len(x))
            for slot in client.slots():
                loss, slot.gradients["w"] = compute(slot.values["w"], x[slot.rows])
                client.push(loss)

    The arguments are those of psd's programs: -c, --task, --set, --ps and --run-dir. Opening reads
    the cluster file and dials nothing. Threads may share a client; their calls take turns.
    """

    def __init__(self, config: Optional[Text] = None,
                 task: Union[int, Literal["auto"], None] = None, *,
                 overrides: Iterable[str] = (), ps: Optional[str] = None,
                 run_dir: Optional[Text] = None) -> None:
        self._handle = Handle(_library.Options(
            size=ctypes.sizeof(_library.Options),
            config=_convert.text("config", config),
            overrides=_convert.texts("overrides", overrides),
            ps=_convert.text("ps", ps),
            run_dir=_convert.text("run_dir", run_dir),
            task=(-1 if task is None else _library.TASK_AUTO if task == "auto"
                  else _convert.count("task", task, bits=31))))
        self.workers: int = self._handle.use(library().psd_workers)
        self._fetch_task()
        self._places: dict[str, Place] = {}
        self._slot_places: dict[str, Place] = {}
        self._tables: dict[str, tuple[int, Table]] = {}  # With their indexes.
        self._metric: Optional[str] = None
        self._means: list[str] = []
        self._warnings = Warnings()
        self._taken = ctypes.POINTER(_library.Slot)()
        self._slot: Optional[Slot] = None
        self._result: Optional[dict[str, Any]] = None
        self._owes_done = False

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        """Counts as done only if training has ended and the block raised nothing."""
        try:
            if kind is None and self._owes_done:
                self.done()
        finally:
            self.close()

    def close(self) -> None:
        """Leaves the job without counting as done. A wait in another thread gets ClosedError."""
        self._owes_done = False
        self._handle.close()
        self._drop_slot()
        release_unused()

    def done(self) -> None:
        """Counts this worker as done; psd exits when all are."""
        self._handle.call(library().psd_done)
        self._owes_done = False

    def join(self) -> None:
        """Claims the task index in the background. Call it before a long data load."""
        self._handle.call(library().psd_join)

    def exchange(self, offer: bytes) -> Optional[list[bytes]]:
        """Waits for every worker's offer, before declare(). None if the job is already over:
        then skip declare()."""
        if not isinstance(offer, bytes):
            raise InvalidError(f"the offer is a {type(offer).__name__}; expected bytes")

        def exchange(pointer: ctypes.c_void_p) -> Optional[list[bytes]]:
            offers = ctypes.POINTER(_library.Bytes)()
            self._check_job(pointer, library().psd_exchange(pointer, offer, len(offer), offers))
            if not offers:
                return None
            return [ctypes.string_at(it.data, it.size) for it in offers[:self.workers]]

        return self._handle.use(exchange)

    def declare(self, variables: Mapping[str, Floats], rows: RowCount, *,
                validation_rows: RowCount = 0, test_rows: RowCount = 0,
                metric: Optional[str] = None, untrained: Collection[str] = (),
                metadata: Optional[Mapping[str, str]] = None, data_digest: Optional[str] = None,
                build: Optional[str] = None, means: Iterable[str] = (),
                frozen: Collection[str] = (), aliases: Optional[Mapping[str, str]] = None,
                tables: Optional[Mapping[str, Table]] = None) -> None:
        """Declares the first values and the data's size, and waits until psd has accepted them.

        A list of row counts says that each worker has a part to itself. The `untrained` variables
        bypass the optimizer: a step just subtracts their mean gradient. The `frozen` ones are in
        no slot: psd only carries them to the output. `aliases` maps a second name in the output to
        its variable. `means` names what evaluations report beside the loss and the metric. With
        embedding `tables` there need be no variables.
        """
        untrained = frozenset(_convert.names("untrained", untrained))
        frozen = frozenset(_convert.names("frozen", frozen))
        mean_names = _convert.names("means", means)
        places = _convert.lay_out(variables, untrained, frozen)
        tables = {} if tables is None else tables
        if not places and not tables:
            raise InvalidError("a model needs at least one variable or embedding table")
        values = np.concatenate([np.empty(0, np.float32),
                                 *(variables[name].ravel() for name in places)])
        model = _library.Model(
            size=ctypes.sizeof(_library.Model),
            variables=_convert.variables(places),
            variable_count=len(places),
            values=values.ctypes.data,
            train=_convert.rows("rows", rows, self.workers),
            validation=_convert.rows("validation_rows", validation_rows, self.workers),
            test=_convert.rows("test_rows", test_rows, self.workers),
            metric=_convert.metric(metric),
            data_digest=_convert.text("data_digest", data_digest),
            metadata=_convert.pairs("metadata", metadata),
            build=_convert.text("build", build),
            untrained_count=len(untrained),
            mean_names=_convert.texts("means", mean_names),
            frozen_count=len(frozen),
            aliases=_convert.pairs("aliases", aliases) if aliases else None,
            tables=declare_tables(tables),
            table_count=len(tables))
        self._handle.lend(list(tables.values()))
        self._handle.use(
            lambda pointer: self._check_job(pointer, library().psd_declare(pointer, model)))
        self._fetch_task()
        self._places, self._metric, self._means = places, metric, mean_names
        self._slot_places = {name: place for name, place in places.items() if name not in frozen}
        self._tables = {name: (index, tables[name]) for index, name in enumerate(tables)}

    def slots(self) -> Iterator[Slot]:
        """Yields slots until the job ends well, or raises its failure. Answer each with push().
        After an interruption, call it again to go on: an unanswered slot then starts afresh."""
        self._drop_slot()
        while slot := self._handle.use(self._take_slot):
            yield slot

    def _check_job(self, pointer: ctypes.c_void_p, status: int) -> None:
        """A worker that has heard of the job's failure is done, so psd need not wait for it."""
        try:
            self._handle.check(status)
        except Error:
            result = self._fetch_result(pointer)
            if result and result["state"] == "failed":
                library().psd_done(pointer)
            raise

    def _take_slot(self, pointer: ctypes.c_void_p) -> Optional[Slot]:
        if self._slot is not None:
            raise InvalidError("the last slot was not pushed; answer each with push(). To load "
                               "ahead, as a DataLoader does, use Worker.loader() or preview()")
        release_unused()
        # libpsd may still hold a slot that an exception kept from being pushed.
        if not self._taken or self._taken.contents.work == WORK_END:
            self._check_job(pointer, library().psd_next(pointer, self._taken))
        else:
            self._handle.check(library().psd_clear_rows(pointer))
        taken = self._taken.contents
        if taken.work == WORK_END:
            self._fetch_result(pointer)
            self._owes_done = True
            return None
        values = Variables(self._slot_places,
                           borrow(taken.values, taken.value_count, writable=False))
        gradients = None
        if taken.work == Work.TRAIN.value:
            gradients = Gradients(self._slot_places,
                                  borrow(taken.gradient, taken.value_count, writable=True))
            ctypes.memset(taken.gradient, 0, gradients.flat.nbytes)
        self._slot = Slot(Work(taken.work), taken.step, taken.epoch, taken.index, taken.seed,
                          rows_of(taken), values, gradients)
        return self._slot

    def preview(self, step: int, index: int) -> Optional[Preview]:
        """Any training slot, for loading ahead. None if this worker cannot be given it, and in
        async mode."""
        step, index = _convert.count("step", step), _convert.count("index", index, bits=31)
        return self._handle.use(
            lambda pointer: preview_of(library().psd_preview(pointer, step, index)))

    def forecast(self) -> Optional[Preview]:
        """After push(): the training slot that is likely to come next, for prefetch()."""
        return self._handle.use(lambda pointer: preview_of(library().psd_forecast(pointer)))

    def fewest_rows(self) -> int:
        """The size of the job's smallest training slot."""
        rows: int = self._handle.use(library().psd_fewest_rows)
        return rows

    def lookup(self, table: str, keys: ArrayLike) -> Floats:
        """A new array with each key's row at the slot's step. The keys may have any shape."""
        (index, declared), keys = self._table(table), to_keys(keys)
        rows = np.empty((*keys.shape, declared.width), np.float32)
        self._handle.call(library().psd_lookup, index, keys.ctypes.data, keys.size,
                          rows.ctypes.data)
        return rows

    def prefetch(self, table: str, keys: ArrayLike) -> None:
        """Asks for the rows of the table's next lookup() without waiting."""
        (index, _), keys = self._table(table), to_keys(keys)
        self._handle.call(library().psd_prefetch, index, keys.ctypes.data, keys.size)

    def push_rows(self, table: str, keys: ArrayLike, gradients: Floats) -> None:
        """Before push(): adds a row of `gradients` to each key's. Only such keys count as used."""
        (index, declared), keys = self._table(table), to_keys(keys)
        check_array(f'the gradient of "{table}"', gradients, (*keys.shape, declared.width))
        self._handle.call(library().psd_push_rows, index, keys.ctypes.data, keys.size,
                          gradients.ctypes.data)

    def _table(self, name: str) -> tuple[int, Table]:
        if name not in self._tables:
            raise InvalidError(f'no embedding table "{name}" has been declared')
        return self._tables[name]

    def push(self, loss: SupportsFloat, metric: Optional[SupportsFloat] = None, *,
             means: Optional[Mapping[str, SupportsFloat]] = None,
             auc: Optional[Ranking] = None) -> None:
        """Hands the slot in, without waiting. The figures are means over its rows.

        Only evaluation has more than the loss. The metric is the share of right answers for
        "accuracy", and the squared error, not its root, for "rmse". `auc` is each row's score and
        its label, 0 or 1.
        """
        figures = float(loss), 0.0 if metric is None else float(metric)

        def push(pointer: ctypes.c_void_p) -> None:
            if self._slot is None:
                raise InvalidError("there is no slot to push; slots() gives them")
            if metric is None and self._metric and self._slot.work is not Work.TRAIN:
                raise InvalidError(f'the metric "{self._metric}" was declared, so an evaluation '
                                   "must give it beside the loss")
            if means:
                self._handle.check(library().psd_report(
                    pointer, _convert.means(self._means, means), len(self._means)))
            if auc is not None:
                scores, labels = _convert.ranking(auc, len(self._slot.rows))
                self._handle.check(library().psd_rank(pointer, scores.ctypes.data,
                                                      labels.ctypes.data, scores.size))
            if self._metric == "rmse" and is_root_of(figures[1], figures[0]):
                self._warnings.give("root", "the metric is the root of the loss, so the RMSE will "
                                    'be rooted twice; for "rmse" push the mean squared error')
            psd_push, nothing = library().psd_push, ctypes.POINTER(_library.Slot)()
            self._drop_slot()
            self._taken = nothing  # No call comes before the next, so no signal handler does.
            status = psd_push(pointer, *figures)
            self._handle.check(status)

        self._handle.use(push)

    def _drop_slot(self) -> None:
        slot, self._slot = self._slot, None
        if slot is not None:
            slot._expire()

    def values(self, *, frozen: bool = True) -> Variables:
        """Fetches a copy of the declared model, as train.output would hold it now, with or without
        its frozen variables. Embedding tables are left out; see read_model()."""
        places = self._places if frozen else self._slot_places
        if not places and not self._tables:
            raise InvalidError("values() comes after declare()")
        flat = np.empty(max((place.span.stop for place in places.values()), default=0), np.float32)
        if flat.size:
            self._handle.call(library().psd_values, flat.ctypes.data, flat.size)
        return Variables(places, flat)

    @property
    def progress(self) -> Progress:
        def read(pointer: ctypes.c_void_p) -> Progress:
            progress = library().psd_get_progress(pointer).contents
            return Progress(*(getattr(progress, name) for name in Progress._fields))

        return self._handle.use(read)

    @property
    def result(self) -> Optional[dict[str, Any]]:
        """The job's result, as --json prints it, once it has ended. It outlasts close()."""
        return self._result

    def _fetch_task(self) -> None:
        index: int = self._handle.use(library().psd_task)
        self.task = index if index >= 0 else None
        self.extra = index == _library.TASK_AUTO or index >= self.workers

    def _fetch_result(self, pointer: ctypes.c_void_p) -> Optional[dict[str, Any]]:
        line = library().psd_result(pointer)
        self._result = json.loads(line) if line else None
        return self._result

    def get(self, name: str) -> SharedValue:
        """Reads a shared variable, `global_step` or `epoch`."""
        result = _library.Shared()
        self._handle.call(library().psd_get, _convert.text("the name", name), result)
        return _convert.from_shared(result)

    def set(self, name: str, value: ArrayLike) -> None:
        """Writes a shared variable, and creates it if need be."""
        self._handle.call(library().psd_set, _convert.text("the name", name),
                          _convert.to_shared(value))

    def add(self, name: str, amount: ArrayLike) -> SharedValue:
        """Adds atomically, exactly once, and returns the sum."""
        result = _library.Shared()
        self._handle.call(library().psd_add, _convert.text("the name", name),
                          _convert.to_shared(amount), result)
        return _convert.from_shared(result)
