# mypy: disable-error-code="import"
"""A PyTorch module's state_dict as psd's variables. Each entry is one of three kinds."""

from typing import Collection

import numpy as np
import torch

from ._arrays import Floats, Gradients, Variables
from ._errors import InvalidError

NORM_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
FLOAT32_EXACT_MAX = 1 << 24


def to_floats(tensor: torch.Tensor) -> Floats:
    array: Floats = tensor.detach().to("cpu", torch.float32).contiguous().numpy()
    return array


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
    """One tensor. A tied one is declared under each of its names, and all get the same gradient,
    so they stay equal. It is read from the last, as load_state_dict would leave it."""

    def __init__(self, name: str, module: torch.nn.Module, attribute: str) -> None:
        self.names = [name]
        self._module, self._attribute = module, attribute

    @property
    def tensor(self) -> torch.Tensor:
        """Looked up afresh, as a module may replace a buffer rather than write to it."""
        tensor: torch.Tensor = getattr(self._module, self._attribute)
        return tensor

    def share(self, gradients: Gradients) -> None:
        for name in self.names[:-1]:
            gradients[name] = gradients[self.names[-1]]


class Trained(Entry):
    """A parameter that psd's optimizer updates."""

    def begin(self, gradients: Gradients) -> None:
        """Where it can, backward() then adds straight into the buffer that psd reads."""
        tensor = self.tensor
        tensor.grad = (torch.from_numpy(gradients[self.names[-1]]) if is_plain(tensor)
                       else torch.zeros_like(tensor))

    def finish(self, gradients: Gradients) -> None:
        gradient, buffer = self.tensor.grad, gradients[self.names[-1]]
        if gradient is None:
            buffer.fill(0)
        elif not lies_in(gradient, buffer):
            gradients[self.names[-1]] = to_floats(gradient.to_dense())
        self.share(gradients)
        self.detach()

    def detach(self) -> None:
        self.tensor.grad = None


class Statistic(Entry):
    """A buffer that the forward pass updates. A step leaves it at the mean of what the slots made
    of it, so it depends on no worker's history."""

    def finish(self, values: Variables, gradients: Gradients) -> None:
        name = self.names[-1]
        np.subtract(values[name], to_floats(self.tensor), out=gradients[name])
        self.share(gradients)


class Constant(Entry):
    """A frozen parameter or any other buffer. psd only carries it to the output."""

    def __init__(self, name: str, module: torch.nn.Module, attribute: str) -> None:
        super().__init__(name, module, attribute)
        # Frozen parameters can be most of a model: too much to copy and compare.
        self._copy = None if isinstance(self.tensor, torch.nn.Parameter) else self.tensor.clone()
        self._version = self.tensor._version

    def check(self) -> None:
        tensor, name = self.tensor, self.names[0]
        if self._copy is None and (tensor.requires_grad or tensor._version != self._version):
            raise InvalidError(f'the frozen parameter "{name}" was changed or unfrozen; what is '
                               "frozen must stay so for the whole job")
        if self._copy is not None and not torch.equal(tensor, self._copy):
            raise InvalidError(f'the buffer "{name}" changed during a slot, so workers would '
                               f'disagree on it; pass statistics=["{name}"] to have psd average it')


def check_storable(name: str, tensor: object) -> None:
    if not isinstance(tensor, torch.Tensor) or tensor.is_complex() or tensor.is_quantized or (
            tensor.layout != torch.strided):
        raise InvalidError(f'"{name}" in the state_dict is not a dense tensor of real numbers, '
                           "which is all that psd stores")
    if torch.nn.parameter.is_lazy(tensor):
        raise InvalidError(f'"{name}" has no shape yet; run the model once before training it')
    floats = to_floats(tensor)
    if not np.isfinite(floats).all():
        raise InvalidError(f'"{name}" is not finite in float32, which psd takes for divergence; '
                           "register a mask with persistent=False")
    if not tensor.is_floating_point() and (abs(floats) >= FLOAT32_EXACT_MAX).any():
        raise InvalidError(f'"{name}" has integers too large for float32, which is all that psd '
                           "stores; register it with persistent=False")


class ModelState:
    def __init__(self, model: torch.nn.Module, statistics: Collection[str]) -> None:
        owners = {f"{path}.{attribute}".lstrip("."): (module, attribute)
                  for path, module in model.named_modules(remove_duplicate=False)
                  # A scripted module's tables have keys(), but cannot be iterated.
                  for attribute in (*module._parameters.keys(), *module._buffers.keys())}
        state = model.state_dict(keep_vars=True)
        if isinstance(statistics, str):
            raise InvalidError("statistics is one text; expected a list of them")
        for name in statistics:
            if name not in state or isinstance(state[name], torch.nn.Parameter):
                raise InvalidError(f'"{name}" in statistics is not a buffer in the state_dict')
        chosen = {id(state[name]) for name in statistics}
        entries: dict[int, Entry] = {}
        for name, tensor in state.items():
            check_storable(name, tensor)
            if name not in owners or getattr(*owners[name]) is not tensor:
                raise InvalidError(f'"{name}" in the state_dict is neither a parameter nor a '
                                   "buffer; pass the module that a wrapper holds, and use no hooks")
            if id(tensor) in entries:
                entries[id(tensor)].names.append(name)
            elif tensor.requires_grad:
                entries[id(tensor)] = Trained(name, *owners[name])
            elif id(tensor) in chosen or owners[name][1] in NORM_STATISTICS:
                entries[id(tensor)] = Statistic(name, *owners[name])
            else:
                entries[id(tensor)] = Constant(name, *owners[name])
        for name, parameter in model.named_parameters():
            if id(parameter) not in entries:
                raise InvalidError(f'the parameter "{name}" is missing from the state_dict')
        self._trained = [entry for entry in entries.values() if isinstance(entry, Trained)]
        self._statistics = [entry for entry in entries.values() if isinstance(entry, Statistic)]
        self._constants = [entry for entry in entries.values() if isinstance(entry, Constant)]
        if not self._trained:
            raise InvalidError("the model has no parameter that requires a gradient")
        self.on_cpu = all(tensor.is_cpu for tensor in state.values())

    def first_values(self) -> dict[str, Floats]:
        return {name: to_floats(entry.tensor)
                for entry in (*self._trained, *self._statistics, *self._constants)
                for name in entry.names}

    def untrained_names(self) -> list[str]:
        return [name for entry in (*self._statistics, *self._constants) for name in entry.names]

    def load(self, values: Variables) -> None:
        for entry in (*self._trained, *self._statistics):
            assign(entry.tensor, values[entry.names[-1]])

    def begin(self, gradients: Gradients) -> None:
        for trained in self._trained:
            trained.begin(gradients)

    def finish(self, values: Variables, gradients: Gradients) -> None:
        for constant in self._constants:
            constant.check()
        for statistic in self._statistics:
            statistic.finish(values, gradients)
        for trained in self._trained:
            trained.finish(gradients)

    def detach(self) -> None:
        """Leaves the model with no reference to libpsd's memory."""
        for trained in self._trained:
            trained.detach()
