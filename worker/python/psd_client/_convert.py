"""Checks Python's arguments and turns them into libpsd's. ctypes alone would wrap a large integer
and cut a text at a NUL."""

import ctypes
import math
import numbers
import os
from typing import Any, Collection, Iterable, Mapping, Optional, Sequence, SupportsFloat, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _library
from ._arrays import Floats, Place, check_array
from ._errors import InvalidError

Text = Union[str, "os.PathLike[str]"]
RowCount = Union[int, Sequence[int]]
Ranking = tuple[ArrayLike, ArrayLike]
SharedValue = Union[float, NDArray[np.float64]]


def text(what: str, value: Optional[Text]) -> Optional[bytes]:
    if value is None:
        return None
    if not isinstance(value, (str, os.PathLike)) or "\0" in os.fspath(value):
        raise InvalidError(f"{what} is {value!r}; expected a text without NUL")
    return os.fsencode(value)


def texts(what: str, values: Iterable[str]) -> "ctypes.Array[ctypes.c_char_p]":
    """An array that ends with NULL."""
    encoded = [text(f"an item of {what}", value) for value in names(what, values)]
    if None in encoded:
        raise InvalidError(f"an item of {what} is None; expected a text")
    return (ctypes.c_char_p * (len(encoded) + 1))(*encoded)


def count(what: str, value: object, bits: int = 63) -> int:
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) < 1 << bits:
        raise InvalidError(f"{what} is {value!r:.60}; expected a whole number from 0")
    return int(value)


def integers(values: Sequence[int]) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * len(values))(*values)


def rows(what: str, value: RowCount, workers: int) -> _library.Rows:
    if not isinstance(value, (list, tuple)):
        return _library.Rows(count=count(what, value))
    if len(value) != workers:
        raise InvalidError(f"{what} has {len(value)} parts; expected one for each of the "
                           f"{workers} workers")
    return _library.Rows(parts=integers([count(f"a part of {what}", part) for part in value]))


def metric(name: Optional[str]) -> int:
    if name not in _library.METRICS:
        raise InvalidError(f'the metric is {name!r}; expected "accuracy", "rmse" or None. '
                           "Name any other in `means`; AUC needs no declaring")
    return _library.METRICS.index(name)


def names(what: str, values: Iterable[str]) -> list[str]:
    if isinstance(values, str):
        raise InvalidError(f"{what} is one text; expected a list of them")
    return list(values)


def lay_out(variables: Mapping[str, Floats], untrained: Collection[str],
            frozen: Collection[str]) -> dict[str, Place]:
    if not isinstance(variables, Mapping):
        raise InvalidError("a model is a mapping from names to arrays")
    for kind, listed in ("untrained", untrained), ("frozen", frozen):
        for name in listed:
            if name not in variables:
                raise InvalidError(f'"{name}" is listed as {kind}, but is not a variable')
    for name in untrained:
        if name in frozen:
            raise InvalidError(f'"{name}" is listed as both untrained and frozen')
    places, first = {}, 0
    for name in sorted(variables, key=lambda name: (name in frozen, name in untrained)):
        array = variables[name]
        check_array(f'the variable "{name}"', array)
        places[name] = Place(slice(first, first + array.size), array.shape)
        first += array.size
    return places


def variables(places: Mapping[str, Place]) -> "ctypes.Array[_library.Variable]":
    return (_library.Variable * len(places))(*(
        _library.Variable(text("a variable's name", name), len(shape), integers(shape))
        for name, (_, shape) in places.items()))


def pairs(what: str, mapping: Optional[Mapping[str, str]]) -> "ctypes.Array[ctypes.c_char_p]":
    return texts(what, [item for pair in (mapping or {}).items() for item in pair])


def means(declared: Sequence[str],
          given: Mapping[str, SupportsFloat]) -> "ctypes.Array[ctypes.c_double]":
    for name in given:
        if name not in declared:
            raise InvalidError(f"an evaluation gave {name!r}, which was not declared; pass "
                               f"means={[*declared, name]!r}")
    return (ctypes.c_double * len(declared))(*(float(given.get(name, math.nan))
                                               for name in declared))


def ranking(auc: Ranking, rows: int) -> tuple[Floats, NDArray[np.uint8]]:
    if not isinstance(auc, (tuple, list)) or len(auc) != 2:
        raise InvalidError("auc is a pair: each row's score, and its label. The area is not a "
                           "mean over rows, so psd works it out")
    scores, labels = np.ascontiguousarray(auc[0], np.float32).ravel(), np.ravel(auc[1])
    if not scores.size == labels.size == rows:
        raise InvalidError(f"auc has {scores.size} scores and {labels.size} labels; expected one "
                           f"of each for each of the {rows} rows")
    if not np.isin(labels, (0, 1)).all():
        raise InvalidError("auc has a label that is not 0 or 1; give the scores first")
    return scores, labels.astype(np.uint8)


def to_shared(value: ArrayLike) -> _library.Shared:
    array: NDArray[Any] = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.ndim > 1 or not (
            1 <= array.size <= _library.SHARED_MAX):
        raise InvalidError(f"the value has shape {array.shape} and dtype {array.dtype}; expected "
                           f"a number or a list of 1 to {_library.SHARED_MAX} numbers")
    shared = _library.Shared(count=array.size, is_array=array.ndim)
    shared.values[:array.size] = array.ravel().tolist()
    return shared


def from_shared(shared: _library.Shared) -> SharedValue:
    return np.array(shared.values[:shared.count]) if shared.is_array else float(shared.values[0])
