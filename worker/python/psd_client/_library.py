"""psd.h in ctypes. The GIL is released for the length of every call."""

import ctypes
import functools
import os
from ctypes import (CFUNCTYPE, POINTER, Structure, c_char_p, c_double, c_float, c_int, c_int64,
                    c_size_t, c_uint64, c_void_p)
from pathlib import Path
from typing import Any

from ._errors import FailedError

SONAME = "libpsd.so.0"
TASK_AUTO = -2
SHARED_MAX = 256
TABLE_WIDTH_MAX = 4096
TABLE_STEPS_MAX = (1 << 31) - 1
METRICS = (None, "accuracy", "rmse")

LogCallback = CFUNCTYPE(None, c_void_p, c_int, c_char_p)
InterruptedCallback = CFUNCTYPE(c_int, c_void_p)


class Options(Structure):
    _fields_ = [("size", c_size_t), ("config", c_char_p), ("overrides", POINTER(c_char_p)),
                ("ps", c_char_p), ("run_dir", c_char_p), ("task", c_int), ("log", LogCallback),
                ("interrupted", InterruptedCallback), ("context", c_void_p)]


class Bytes(Structure):
    _fields_ = [("data", c_void_p), ("size", c_size_t)]


class Variable(Structure):
    _fields_ = [("name", c_char_p), ("rank", c_int), ("shape", POINTER(c_int64))]


class Rows(Structure):
    _fields_ = [("count", c_int64), ("parts", POINTER(c_int64))]


class Table(Structure):
    _fields_ = [("size", c_size_t), ("name", c_char_p), ("width", c_int), ("scale", c_float),
                ("min_count", c_int64), ("expire_steps", c_int64), ("keys", c_void_p),
                ("values", c_void_p), ("count", c_size_t)]


class Model(Structure):
    _fields_ = [("size", c_size_t), ("variables", POINTER(Variable)), ("variable_count", c_size_t),
                ("values", c_void_p), ("train", Rows), ("validation", Rows), ("test", Rows),
                ("metric", c_int), ("data_digest", c_char_p), ("metadata", POINTER(c_char_p)),
                ("build", c_char_p), ("untrained_count", c_size_t),
                ("mean_names", POINTER(c_char_p)), ("frozen_count", c_size_t),
                ("aliases", POINTER(c_char_p)), ("tables", POINTER(Table)),
                ("table_count", c_size_t)]


class Slot(Structure):
    _fields_ = [("work", c_int), ("step", c_int64), ("epoch", c_int64), ("index", c_int),
                ("seed", c_uint64), ("rows", c_void_p), ("row_count", c_size_t),
                ("values", c_void_p), ("gradient", c_void_p), ("value_count", c_size_t)]


class Progress(Structure):
    _fields_ = [("step", c_int64), ("steps", c_int64), ("epoch", c_int64), ("epochs", c_int64),
                ("loss", c_double), ("validation_loss", c_double), ("validation_metric", c_double),
                ("applied", c_int64), ("stale", c_int64), ("duplicate", c_int64)]


class Shared(Structure):
    _fields_ = [("count", c_size_t), ("is_array", c_int), ("values", c_double * SHARED_MAX)]


# The result's type, then the arguments'.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "psd_open": (c_int, POINTER(Options), POINTER(c_void_p)),
    "psd_close": (None, c_void_p),
    "psd_error": (c_char_p, c_void_p),
    "psd_task": (c_int, c_void_p),
    "psd_workers": (c_int, c_void_p),
    "psd_join": (c_int, c_void_p),
    "psd_exchange": (c_int, c_void_p, c_char_p, c_size_t, POINTER(POINTER(Bytes))),
    "psd_declare": (c_int, c_void_p, POINTER(Model)),
    "psd_next": (c_int, c_void_p, POINTER(POINTER(Slot))),
    "psd_pin_array": (c_void_p, c_void_p),
    "psd_unpin": (None, c_void_p),
    "psd_lookup": (c_int, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p),
    "psd_prefetch": (c_int, c_void_p, c_size_t, c_void_p, c_size_t),
    "psd_push_rows": (c_int, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p),
    "psd_clear_rows": (c_int, c_void_p),
    "psd_report": (c_int, c_void_p, POINTER(c_double), c_size_t),
    "psd_rank": (c_int, c_void_p, c_void_p, c_void_p, c_size_t),
    "psd_forecast": (POINTER(Slot), c_void_p),
    "psd_preview": (POINTER(Slot), c_void_p, c_int64, c_int),
    "psd_fewest_rows": (c_int64, c_void_p),
    "psd_push": (c_int, c_void_p, c_double, c_double),
    "psd_get_progress": (POINTER(Progress), c_void_p),
    "psd_result": (c_char_p, c_void_p),
    "psd_values": (c_int, c_void_p, c_void_p, c_size_t),
    "psd_done": (c_int, c_void_p),
    "psd_get": (c_int, c_void_p, c_char_p, POINTER(Shared)),
    "psd_set": (c_int, c_void_p, c_char_p, POINTER(Shared)),
    "psd_add": (c_int, c_void_p, c_char_p, POINTER(Shared), POINTER(Shared)),
}


@functools.cache
def library() -> ctypes.CDLL:
    """$PSD_LIBRARY, or else the copy in this package, or else the system's."""
    bundled = Path(__file__).with_name(SONAME)
    path = os.environ.get("PSD_LIBRARY") or (str(bundled) if bundled.exists() else SONAME)
    try:
        loaded = ctypes.CDLL(path)
        for name, (result, *arguments) in PROTOTYPES.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise FailedError(f"cannot load libpsd: {error}; install psd and the libraries that it "
                          f"needs, or set PSD_LIBRARY to the path of {SONAME}") from None
    return loaded
