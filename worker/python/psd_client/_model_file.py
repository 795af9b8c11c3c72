"""Maps a model file. See psd-state(5)."""

import json
import mmap
import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._convert import Text
from ._errors import InvalidError
from ._tables import Rows

FORMATS = ("1", "2")
HEADER_BYTES_MAX = 100_000_000
DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I32": "<i4",
          "I16": "<i2", "I8": "i1", "U8": "u1", "BOOL": "?"}


class ModelFile(NamedTuple):
    """The arrays are read-only, and read from the file as they are used."""

    variables: dict[str, NDArray[Any]]
    tables: dict[str, Rows]
    metadata: dict[str, str]


def view_tensor(name: str, entry: Any, data: memoryview) -> NDArray[Any]:
    try:
        dtype, shape = np.dtype(DTYPES[entry["dtype"]]), entry["shape"]
        first, end = entry["data_offsets"]
        array: NDArray[Any] = np.frombuffer(data[first:end], dtype).reshape(shape)
        is_whole = 0 <= first <= end <= len(data) and list(array.shape) == shape
    except (KeyError, TypeError, ValueError):
        is_whole = False
    if not is_whole:
        raise InvalidError(f'"{name}" is cut short or garbled, or its dtype is none of '
                           f"{', '.join(DTYPES)}")
    if entry["dtype"] == "BF16":
        return np.asarray(array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return array


def parse(content: memoryview) -> ModelFile:
    size = int.from_bytes(content[:8], "little")
    try:
        header = json.loads(bytes(content[8:8 + size])) if size <= HEADER_BYTES_MAX else None
    except (ValueError, RecursionError):
        header = None
    metadata = (header.pop("__metadata__", None) or {}) if isinstance(header, dict) else None
    if not isinstance(metadata, dict):
        raise InvalidError("it is not a safetensors file, or is cut short")
    if metadata.get("psd.format", FORMATS[0]) not in FORMATS:
        raise InvalidError(f"it is in format {metadata['psd.format']!s:.20}; use a newer release")
    arrays = {name: view_tensor(name, entry, content[8 + size:]) for name, entry in header.items()}
    tables = {}
    for name in [name.removesuffix(".keys") for name in arrays if name.endswith(".keys")]:
        if arrays[f"{name}.keys"].dtype == np.int64 and f"{name}.weight" in arrays:
            try:
                tables[name] = Rows(arrays.pop(f"{name}.keys"), arrays.pop(f"{name}.weight"))
            except InvalidError as error:
                raise InvalidError(f'in the table "{name}", {error}') from None
    return ModelFile(arrays, tables, metadata)


def read_model(path: Text) -> ModelFile:
    """Needs no cluster. The file may be larger than memory."""
    try:
        with open(path, "rb") as file:
            is_empty = os.fstat(file.fileno()).st_size == 0
            return parse(memoryview(
                b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    except (OSError, InvalidError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InvalidError(f"cannot read the model {os.fspath(path)}: {reason}") from None
