# mypy: disable-error-code="import, misc"
"""PyTorch modules whose rows are in psd's embedding tables, or in a model file."""

import dataclasses
import os
from typing import Any, Callable, Optional, Protocol

import numpy as np
import torch

from ._convert import Text
from ._errors import InvalidError
from ._handle import Warnings
from ._model_file import read_model
from ._tables import Keys, Rows, Table, to_keys

BAG_MODES = ("sum", "mean", "max")
INSTEAD_OF_OPTION = {
    "num_embeddings": "any int64 is an id, and the table grows as ids come",
    "sparse": "its gradient is always sparse",
    "max_norm": "scale the rows that it returns with torch.renorm",
    "device": "use .to()", "dtype": "use .to()"}
NO_WEIGHT = ("an embedding table of psd has no `weight`: call it with ids for their rows, and set "
             "its first values with `scale`, load() or load_state_dict()")


class Source(Protocol):
    """Where a module's rows come from while it belongs to a Worker."""

    def lookup(self, keys: Keys) -> torch.Tensor: ...

    def prefetch(self, keys: Keys) -> None: ...


def keys_of(ids: torch.Tensor) -> Keys:
    """A copy, as the script may reuse its tensor before push()."""
    if not isinstance(ids, torch.Tensor) or ids.is_floating_point():
        raise InvalidError(f"the ids are of {getattr(ids, 'dtype', type(ids))}; expected a tensor "
                           "of integers")
    return to_keys(ids.cpu().numpy().copy())


def rows_from(keys: Optional[torch.Tensor], weight: torch.Tensor) -> Rows:
    """Without keys it is the weight of a torch.nn.Embedding."""
    ids = np.arange(len(weight)) if keys is None else keys_of(keys)
    values = weight.detach().to("cpu", torch.float32).numpy()
    if ids.shape != values.shape[:1]:
        raise InvalidError(f"there are keys of shape {ids.shape} for {len(values)} rows")
    order = np.argsort(ids)
    return Rows(ids[order], values[order])


class TableModule(torch.nn.Module):
    """The rows are no parameter, so one element, the `anchor`, stands for them. Through it the
    module sees what is done to a whole model's parameters: to(), requires_grad_() and zero_grad().
    """

    def __init__(self, embedding_dim: int, *sizes: object, scale: float = 0.01, min_count: int = 1,
                 expire_steps: Optional[int] = None, padding_idx: Optional[int] = None,
                 **others: object) -> None:
        super().__init__()
        name = type(self).__name__
        if sizes:
            raise InvalidError(f"psd's {name} takes only the width, as in {name}({sizes[0]!r}): "
                               f"{INSTEAD_OF_OPTION['num_embeddings']}")
        for option in others:
            raise InvalidError(f"psd's {name} has no {option}; "
                               f"{INSTEAD_OF_OPTION.get(option, 'see psd_client(3)')}")
        if padding_idx is not None and to_keys(padding_idx).ndim:
            raise InvalidError(f"padding_idx is {padding_idx!r:.60}; expected one id")
        self.embedding_dim, self.padding_idx = embedding_dim, padding_idx
        self._parameters["anchor"] = torch.nn.Parameter(torch.zeros(1))
        self._table = Table(embedding_dim, scale, min_count, expire_steps)
        # None once a job has changed them.
        self._rows: Optional[Rows] = Rows([], np.empty((0, embedding_dim), np.float32))
        self._source: Optional[Source] = None
        self._warnings = Warnings()

    @property
    def anchor(self) -> torch.Tensor:
        """Every look-up reads it several times, and __getattr__ is slow."""
        return self._parameters["anchor"]

    def prefetch(self, ids: torch.Tensor) -> None:
        """In a slot, asks for the rows of the next call without waiting, so that the look-ups of
        several tables share one round trip. Elsewhere it does nothing."""
        if self._source:
            self._source.prefetch(keys_of(ids))

    def extra_repr(self) -> str:
        table = self._table
        changed = [f"{it.name}={getattr(table, it.name)}" for it in dataclasses.fields(table)[1:]
                   if getattr(table, it.name) != it.default]
        padding = [] if self.padding_idx is None else [f"padding_idx={self.padding_idx}"]
        return ", ".join([str(table.width), *changed, *padding])

    def _lookup(self, keys: Keys) -> torch.Tensor:
        """Rows in float32 on the CPU. If they need a gradient they are a leaf of the graph."""
        if self._source:
            return self._source.lookup(keys)
        return self._tensor(keys, self._own_rows().lookup(keys), self._warn_of_gradient)

    def _tensor(self, keys: Keys, values: Any,
                on_gradient: Optional[Callable[[torch.Tensor], None]]) -> torch.Tensor:
        if self.padding_idx is not None:
            values[keys == self.padding_idx] = 0
        rows = torch.from_numpy(values)
        if on_gradient and torch.is_grad_enabled() and self.anchor.requires_grad:
            rows.requires_grad_().register_hook(on_gradient)
        return rows

    def _warn_of_gradient(self, gradient: torch.Tensor) -> None:
        self._warnings.give("gradient", (
            f"the gradient of {self} is dropped, as an embedding table learns only in a Worker's "
            "slot; if it is to stay as it is, freeze it with requires_grad_(False)"))

    def _own_rows(self) -> Rows:
        if self._rows is None:
            raise InvalidError(
                f"the rows of {self} are in psd, and can be looked up only in a slot, before "
                "push(); to use, copy or save the model, call psd_client.torch.load(model, path) "
                "after the loop, with the file that train.output names")
        return self._rows

    def __getattr__(self, name: str) -> Any:
        if name == "weight":
            raise AttributeError(NO_WEIGHT)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            raise AttributeError(f"{NO_WEIGHT}; to tie two, use one module in both places")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy belongs to no Worker."""
        return {**self.__dict__, "_rows": self._own_rows(), "_source": None}

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """As in a model file, unless the parameters themselves are asked for."""
        super()._save_to_state_dict(state, prefix, keep_vars)
        if not keep_vars:
            rows = self._own_rows()
            del state[f"{prefix}anchor"]
            state[f"{prefix}keys"] = torch.from_numpy(rows.keys.copy())
            state[f"{prefix}weight"] = torch.from_numpy(rows.weight.copy())

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, metadata: Any, strict: bool,
                              missing: list[str], unexpected: list[str], errors: list[str]) -> None:
        """`state` is PyTorch's copy. From load() it has Rows for a weight, which stay mapped."""
        keys, weight = state.pop(f"{prefix}keys", None), state.pop(f"{prefix}weight", None)
        super()._load_from_state_dict({**state, f"{prefix}anchor": self.anchor}, prefix, metadata,
                                      strict, missing, unexpected, errors)
        if weight is None:
            missing += [f"{prefix}keys", f"{prefix}weight"]
            return
        try:
            if self._source:
                raise InvalidError("it belongs to a Worker; load before making that, or after its "
                                   "loop")
            rows = weight if isinstance(weight, Rows) else rows_from(keys, weight)
            if rows.width != self.embedding_dim:
                raise InvalidError(f"its width is {self.embedding_dim}, not {rows.width}")
            self._rows = rows
        except InvalidError as error:
            errors.append(f'the table "{prefix}weight" cannot be loaded: {error}')


class Embedding(TableModule):
    """As torch.nn.Embedding, but any int64 is an id, and a slot moves only the rows that it uses.
    psd-embeddings(7) explains `scale`, `min_count` and `expire_steps`."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows = self._lookup(keys_of(input))
        return rows.to(self.anchor, copy=rows.requires_grad)  # A leaf would refuse `+=`.


class EmbeddingBag(TableModule):
    """As torch.nn.EmbeddingBag, over the same kind of table as Embedding."""

    def __init__(self, embedding_dim: int, *sizes: object, mode: str = "mean",
                 include_last_offset: bool = False, **options: Any) -> None:
        super().__init__(embedding_dim, *sizes, **options)
        if mode not in BAG_MODES:
            raise InvalidError(f"the mode is {mode!r}; expected one of {', '.join(BAG_MODES)}")
        self.mode, self.include_last_offset = mode, include_last_offset

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def forward(self, input: torch.Tensor, offsets: Optional[torch.Tensor] = None,
                per_sample_weights: Optional[torch.Tensor] = None) -> torch.Tensor:
        """Each id's row is fetched to that id's position, and PyTorch pools the positions."""
        keys = keys_of(input)
        rows, positions, padding = self._lookup(keys.ravel()), np.arange(keys.size), None
        if self.padding_idx is not None and (pads := np.flatnonzero(keys == self.padding_idx)).size:
            positions[pads] = padding = int(pads[0])
        return torch.nn.functional.embedding_bag(
            torch.from_numpy(positions.reshape(keys.shape)), rows,
            None if offsets is None else offsets.cpu(), mode=self.mode,
            per_sample_weights=None if per_sample_weights is None else per_sample_weights.to(rows),
            include_last_offset=self.include_last_offset, padding_idx=padding).to(self.anchor)


def load(model: torch.nn.Module, path: Text, *, strict: bool = True) -> Any:
    """As load_state_dict(), from a model file and with no cluster. Embedding tables are mapped, not
    read; an id that they lack gives zeros."""
    file = read_model(path)
    state: dict[str, Any] = {name: torch.from_numpy(array.copy())
                             for name, array in file.variables.items()}
    modules = {path: module for path, module in model.named_modules(remove_duplicate=False)
               if isinstance(module, TableModule)}
    for name, rows in file.tables.items():
        # The file has a shared table under only one of its names.
        owner = next((it for path, it in modules.items() if table_name(path) == name), None)
        for place in [path for path, it in modules.items() if it is owner] or [name]:
            state[f"{place}.weight".lstrip(".")] = rows
    try:
        return model.load_state_dict(state, strict)
    except RuntimeError as error:
        raise InvalidError(f"{os.fspath(path)} does not fit the model. {error}") from None


def table_name(path: str) -> str:
    """The module's path, unless it is the whole model."""
    return path or "table"
