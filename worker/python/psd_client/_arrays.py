"""NumPy arrays over libpsd's memory, and a model's variables as named views of them."""

import collections
import weakref
from typing import Iterator, Mapping, NamedTuple, Optional

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidError
from ._library import library

Floats = NDArray[np.float32]


class Place(NamedTuple):
    """Where a variable lies when all are laid end to end."""

    span: slice
    shape: tuple[int, ...]


class Memory:
    """The base of every view of one of a slot's arrays, so it dies with the last of them."""

    def __init__(self, address: int, count: int, writable: bool) -> None:
        self.__array_interface__ = {"version": 3, "shape": (count,), "typestr": "=f4",
                                    "data": (address, not writable)}


# A finalizer written in Python would swallow a Ctrl-C that fell into it. So a death is only noted,
# by a builtin, and release_unused() acts on it.
_pins: dict["weakref.ref[Memory]", int] = {}
_unused: collections.deque["weakref.ref[Memory]"] = collections.deque()


def borrow(address: int, count: int, writable: bool) -> Floats:
    """An array over the held slot's memory, which stays mapped while any view of it lives."""
    if count == 0:  # The model is all tables.
        return np.empty(0, np.float32)
    memory = Memory(address, count, writable)
    pin = library().psd_pin_array(address)
    if not pin:
        raise MemoryError
    _pins[weakref.ref(memory, _unused.append)] = pin
    return np.asarray(memory)


def release_unused() -> None:
    while True:
        try:
            reference = _unused.popleft()
        except IndexError:
            return
        library().psd_unpin(_pins.pop(reference))


def check_array(what: str, array: object, shape: Optional[tuple[int, ...]] = None) -> None:
    """Nothing is converted or broadcast, as that would hide a mistake or a slow copy."""
    if not isinstance(array, (np.ndarray, np.generic)):
        raise InvalidError(f"{what} is a {type(array).__name__}; expected a NumPy array of float32")
    if array.dtype != np.float32:
        raise InvalidError(f"{what} has dtype {array.dtype}; expected float32, as "
                           ".astype(numpy.float32) gives")
    if shape is not None and array.shape != shape:
        raise InvalidError(f"{what} has shape {array.shape}; expected {shape}")
    if not array.flags.c_contiguous:
        raise InvalidError(f"{what} is not contiguous; expected row-major order, as "
                           "numpy.ascontiguousarray gives")


class Variables(Mapping[str, Floats]):
    """The model's variables by name, as views of `flat`."""

    def __init__(self, places: Mapping[str, Place], flat: Floats) -> None:
        self._places = places
        self._flat: Optional[Floats] = flat
        self._views: dict[str, Floats] = {}

    @property
    def flat(self) -> Floats:
        """All of them end to end, in the declared order but with the untrained ones, and then any
        frozen ones, last."""
        if self._flat is None:
            raise InvalidError("this slot is over: its arrays last until push() or close()")
        return self._flat

    def __getitem__(self, name: str) -> Floats:
        flat = self.flat
        if name not in self._views:
            span, shape = self._places[name]
            self._views[name] = flat[span].reshape(shape)
        return self._views[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def _expire(self) -> None:
        """The memory will serve another slot, which a late write would spoil."""
        if self._flat is not None:
            for array in (self._flat, *self._views.values()):
                array.flags.writeable = False
        self._flat, self._views = None, {}


class Gradients(Variables):
    """Compute into these arrays, or assign to a name to have an array checked and copied."""

    def __setitem__(self, name: str, gradient: Floats) -> None:
        if name not in self._places:
            raise InvalidError(f'the model has no variable "{name}"')
        view = self[name]
        if gradient is not view:  # As it is after +=.
            check_array(f'the gradient of "{name}"', gradient, view.shape)
            np.copyto(view, gradient)
