"""Embedding tables: how one is declared, and rows that are held outside psd."""

import ctypes
import numbers
from dataclasses import dataclass
from typing import Any, Mapping, Optional

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _convert, _library
from ._arrays import Floats, check_array
from ._errors import InvalidError

Keys = NDArray[np.int64]

KEYS_CHECKED_AT_ONCE = 1 << 20


def to_keys(keys: ArrayLike) -> Keys:
    """Unsigned keys keep their bits, so a 64-bit hash is a key."""
    array: NDArray[Any] = np.asarray(keys)
    if array.dtype.kind not in "iu" and array.size:
        raise InvalidError(f"the keys have dtype {array.dtype}; expected integers of up to 64 bits")
    return array.astype(np.int64, order="C", copy=False)


class Rows:
    """A table's rows: `weight` has one for each of the ascending `keys`. The arrays are not copied,
    and must not change."""

    def __init__(self, keys: ArrayLike, weight: Floats) -> None:
        self.keys: Keys = np.require(to_keys(keys), requirements="A")  # Else each search copies.
        self.weight = weight
        check_array("the weight", weight)
        if weight.ndim != 2 or self.keys.shape != weight.shape[:1]:
            raise InvalidError(f"the keys have shape {self.keys.shape} and the weight "
                               f"{weight.shape}; expected a row for each key")
        for first in range(0, len(self.keys), KEYS_CHECKED_AT_ONCE):
            some = self.keys[first:first + KEYS_CHECKED_AT_ONCE + 1]
            if (some[1:] <= some[:-1]).any():
                raise InvalidError("the keys repeat or are out of order; expected them to ascend "
                                   "as int64, as numpy.unique gives them")

    def __deepcopy__(self, memo: object) -> "Rows":
        return self  # They never change, and may be larger than memory.

    @property
    def width(self) -> int:
        return int(self.weight.shape[1])

    def lookup(self, keys: ArrayLike) -> Floats:
        """A new array with a row for each key, of zeros if the key has none."""
        wanted = to_keys(keys)
        shape, wanted = (*wanted.shape, self.width), wanted.ravel()
        if not self.keys.size:
            return np.zeros(shape, np.float32)
        places = np.searchsorted(self.keys[:-1], wanted)
        rows: Floats = self.weight[places]
        rows[self.keys[places] != wanted] = 0
        return rows.reshape(shape)


@dataclass(frozen=True)
class Table:
    """An embedding table to declare. See psd-embeddings(7)."""

    width: int
    scale: float = 0.01
    min_count: int = 1
    expire_steps: Optional[int] = None
    first_rows: Optional[Rows] = None

    def __post_init__(self) -> None:
        expiry = 1 if self.expire_steps is None else self.expire_steps
        for what, value, most in [("width", self.width, _library.TABLE_WIDTH_MAX),
                                  ("min_count", self.min_count, _library.TABLE_STEPS_MAX),
                                  ("expire_steps", expiry, _library.TABLE_STEPS_MAX)]:
            if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most:
                raise InvalidError(f"a table's {what} is {value!r:.60}; expected a whole number "
                                   f"from 1 to {most}")
        if not (isinstance(self.scale, numbers.Real)
                and 0 <= self.scale <= float(np.finfo(np.float32).max)):
            raise InvalidError(f"a table's scale is {self.scale!r:.60}; expected a finite number "
                               "from 0")
        if self.first_rows is not None and not (isinstance(self.first_rows, Rows)
                                                and self.first_rows.width == self.width):
            raise InvalidError(f"a table's first_rows must be Rows of its width, {self.width}")


def declare_tables(tables: Mapping[str, Table]) -> "ctypes.Array[_library.Table]":
    """The result points into the tables' first rows."""
    if not isinstance(tables, Mapping) or not all(isinstance(it, Table) for it in tables.values()):
        raise InvalidError('tables maps names to Tables, as in {"user": Table(16)}')
    declared = (_library.Table * len(tables))()
    for into, (name, table) in zip(declared, tables.items()):
        into.size, into.name = ctypes.sizeof(into), _convert.text("a table's name", name)
        into.width, into.scale = table.width, table.scale
        into.min_count, into.expire_steps = table.min_count, table.expire_steps or 0
        if rows := table.first_rows:
            into.keys, into.values = rows.keys.ctypes.data, rows.weight.ctypes.data
            into.count = len(rows.keys)
    return declared
