# mypy: disable-error-code="import"
"""A PyTorch module's state_dict as psd's variables. Each entry is one of four kinds."""

import zlib
from fnmatch import fnmatchcase
from typing import Any, Collection, Optional

import numpy as np
import torch

from ._arrays import Floats, Gradients, Variables
from ._convert import names
from ._errors import InvalidError
from ._torch_embedding import TableModule
from ._torch_refusals import check_embeddings, check_overlaps, check_storable

NORM_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
SAMPLE_SIZE = 1024


def to_floats(tensor: torch.Tensor) -> Floats:
    array: Floats = tensor.detach().to("cpu", torch.float32).contiguous().numpy()
    return array


def checksum(tensor: torch.Tensor) -> int:
    return zlib.crc32(to_floats(tensor).reshape(-1).data)


def sample(tensor: torch.Tensor) -> int:
    """A checksum of evenly spread elements, or of all if they are few."""
    return checksum(tensor.detach().reshape(-1)[::tensor.numel() // SAMPLE_SIZE | 1])


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether NumPy and psd can share its memory as it is."""
    return bool(tensor.dtype == torch.float32 and tensor.is_cpu)


def lies_in(tensor: torch.Tensor, array: Floats) -> bool:
    """Goes by the address, as assigning to `.data` moves a tensor and keeps its identity."""
    return bool(tensor.layout == torch.strided and tensor.is_contiguous()
                and tensor.data_ptr() == array.ctypes.data)


def assign(tensor: torch.Tensor, values: Floats) -> None:
    if is_plain(tensor):
        np.copyto(tensor.detach().numpy(), values)
    else:
        source = torch.from_numpy(values.copy())
        tensor.detach().copy_(source if tensor.is_floating_point() else source.round())


class Entry:
    """One tensor, which has several names if it is tied."""

    def __init__(self, name: str, module: torch.nn.Module, attribute: str) -> None:
        self.name = name
        self.other_names: list[str] = []
        self.module, self._attribute = module, attribute

    @property
    def tensor(self) -> torch.Tensor:
        """Looked up afresh, as a module may replace a buffer rather than write to it."""
        tensor: torch.Tensor = getattr(self.module, self._attribute)
        return tensor


class Trained(Entry):
    """A parameter that psd's optimizer updates."""

    _zeros: Optional[torch.Tensor] = None

    def begin(self, gradients: Gradients) -> None:
        """Where it can, backward() then adds straight into the buffer that psd reads."""
        tensor = self.tensor
        tensor.grad = self._zeros = (torch.from_numpy(gradients[self.name]) if is_plain(tensor)
                                     else torch.zeros_like(tensor))

    def gradient_writes(self) -> int:
        """How often the zeros have been written to, as by backward(); 1 if they were replaced."""
        gradient = self.tensor.grad
        return int(gradient._version if gradient is self._zeros else gradient is not None)

    def finish(self, gradients: Gradients) -> None:
        gradient, buffer = self.tensor.grad, gradients[self.name]
        if gradient is None:
            buffer.fill(0)
        elif not lies_in(gradient, buffer):
            gradients[self.name] = to_floats(gradient.to_dense())
        self.detach()

    def detach(self) -> None:
        self.tensor.grad = self._zeros = None


class Statistic(Entry):
    """A tensor that the slot itself updates. A step leaves it at the mean of what the slots made
    of it, so it depends on no worker's history."""

    def finish(self, values: Variables, gradients: Gradients) -> None:
        np.subtract(values[self.name], to_floats(self.tensor), out=gradients[self.name])


class Constant(Entry):
    """A frozen parameter or any other buffer. psd only carries it to the output."""

    def __init__(self, name: str, module: torch.nn.Module, attribute: str) -> None:
        super().__init__(name, module, attribute)
        self._checksum, self._sample = checksum(self.tensor), sample(self.tensor)
        self._stamp = self.tensor._version, self.tensor.data_ptr()

    def check(self, thoroughly: bool) -> None:
        """A write through `.data` leaves no mark, and constants can be most of a model: too much
        to read in every slot. So unless there is cause, this reads a sample."""
        tensor = self.tensor
        stamp = tensor._version, tensor.data_ptr()
        same = (checksum(tensor) == self._checksum if thoroughly or stamp != self._stamp
                else sample(tensor) == self._sample)
        self._stamp = stamp
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        if is_parameter and (tensor.requires_grad or not same):
            raise InvalidError(
                f'the frozen parameter "{self.name}" was changed or unfrozen; what is frozen must '
                "stay so for the whole job. If each slot updates it, as a moving average, pass "
                f'statistics=["{self.name}"], or a pattern, and update it before push()')
        if not same:
            raise InvalidError(
                f'the buffer "{self.name}" changed during a slot, so workers would disagree on it; '
                f'pass statistics=["{self.name}"] to have psd average it')


class Anchor(Entry):
    """What stands for an embedding table among the parameters. It is not one of psd's variables."""

    module: TableModule


def choose_statistics(state: dict[str, Any], patterns: Collection[str]) -> set[int]:
    """The identities of the tensors that the names or shell patterns match."""
    chosen = set()
    for pattern in names("statistics", patterns):
        matches = {id(tensor) for name, tensor in state.items()
                   if (name == pattern or fnmatchcase(name, pattern))
                   and not getattr(tensor, "requires_grad", False)}
        if not matches:
            raise InvalidError(f'"{pattern}" in statistics is not a buffer or a frozen parameter '
                               "in the state_dict")
        chosen |= matches
    return chosen


def find_entries(model: torch.nn.Module, statistics: Collection[str]) -> list[Entry]:
    owners = {f"{path}.{attribute}".lstrip("."): (module, attribute)
              for path, module in model.named_modules(remove_duplicate=False)
              # A scripted module's tables have keys(), but cannot be iterated.
              for attribute in (*module._parameters.keys(), *module._buffers.keys())}
    state = model.state_dict(keep_vars=True)
    chosen = choose_statistics(state, statistics)
    entries: dict[int, Entry] = {}
    for name, tensor in state.items():
        if id(tensor) in entries:
            entries[id(tensor)].other_names.append(name)
            continue
        kind = (Anchor if name in owners and isinstance(owners[name][0], TableModule)
                and owners[name][1] == "anchor"
                else Trained if getattr(tensor, "requires_grad", False)
                else Statistic if id(tensor) in chosen or name.split(".")[-1] in NORM_STATISTICS
                else Constant)
        check_storable(name, tensor, is_constant=kind is Constant)
        if name not in owners or getattr(*owners[name]) is not tensor:
            raise InvalidError(f'"{name}" in the state_dict is neither a parameter nor a '
                               "buffer; pass the module that a wrapper holds, and use no hooks")
        entries[id(tensor)] = kind(name, *owners[name])
    for name, parameter in model.named_parameters():
        if id(parameter) not in entries:
            raise InvalidError(f'the parameter "{name}" is missing from the state_dict')
    return list(entries.values())


class ModelState:
    def __init__(self, model: torch.nn.Module, statistics: Collection[str]) -> None:
        entries = find_entries(model, statistics)
        self.trained = [entry for entry in entries if isinstance(entry, Trained)]
        self.statistics = [entry for entry in entries if isinstance(entry, Statistic)]
        self.constants = [entry for entry in entries if isinstance(entry, Constant)]
        self.anchors = [entry for entry in entries if isinstance(entry, Anchor)]
        if not self.trained and not any(entry.tensor.requires_grad for entry in self.anchors):
            raise InvalidError("the model has no parameter that requires a gradient")
        check_embeddings(model)
        check_overlaps({entry.name: entry.tensor for entry in entries},
                       {entry.name for entry in self.constants})
        self.on_cpu = all(entry.tensor.is_cpu for entry in entries)
        self._changing: list[Entry] = [*self.trained, *self.statistics]
        self._model = model

    def check_parameters(self) -> None:
        """psd trains only what was declared."""
        known = {id(entry.tensor) for entry in (*self._changing, *self.constants, *self.anchors)}
        for name, parameter in self._model.named_parameters():
            if parameter.requires_grad and id(parameter) not in known:
                raise InvalidError(
                    f'the parameter "{name}" came into the model after the Worker was made, so psd '
                    "neither trains nor stores it; add or replace modules before making the Worker")

    def declaration(self) -> dict[str, Any]:
        """The arguments of Client.declare that describe the variables."""
        entries = (*self._changing, *self.constants)
        return {"variables": {entry.name: to_floats(entry.tensor) for entry in entries},
                "untrained": [entry.name for entry in self.statistics],
                "frozen": [entry.name for entry in self.constants],
                "aliases": {name: entry.name for entry in entries for name in entry.other_names}}

    def flat_declaration(self) -> dict[str, Any]:
        """As an older psd_client gave them: every name is a variable, and none is frozen."""
        return {"variables": {name: to_floats(entry.tensor)
                              for entry in (*self._changing, *self.constants)
                              for name in (entry.name, *entry.other_names)},
                "untrained": [name for entry in (*self.statistics, *self.constants)
                              for name in (entry.name, *entry.other_names)]}

    def load(self, values: Variables) -> None:
        for entry in self._changing:
            assign(entry.tensor, values[entry.name])

    def begin(self, gradients: Gradients) -> None:
        for trained in self.trained:
            trained.begin(gradients)

    def finish(self, values: Variables, gradients: Gradients) -> None:
        for statistic in self.statistics:
            statistic.finish(values, gradients)
        for trained in self.trained:
            trained.finish(gradients)
        for entry in self._changing:
            for name in entry.other_names:
                if name in gradients:  # Only in a flat declaration.
                    gradients[name] = gradients[entry.name]

    def detach(self) -> None:
        """Leaves the model with no reference to libpsd's memory."""
        for trained in self.trained:
            trained.detach()
