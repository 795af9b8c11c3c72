# mypy: disable-error-code="import"
"""Models that psd would train or store differently from PyTorch. Each error says what to do."""

from typing import Collection, Mapping

import torch

from ._errors import InvalidError

FLOAT32_EXACT_MAX = 1 << 24


def check_storable(name: str, tensor: object, is_constant: bool) -> None:
    if not isinstance(tensor, torch.Tensor) or tensor.is_complex() or tensor.is_quantized or (
            tensor.layout != torch.strided):
        raise InvalidError(f'"{name}" in the state_dict is not a dense tensor of real numbers, '
                           "which is all that psd stores")
    if torch.nn.parameter.is_lazy(tensor):
        raise InvalidError(f'"{name}" has no shape yet; run the model once before training it')
    floats = tensor.detach().float()
    finite = floats.isfinite()
    if not finite.all():
        if not is_constant:
            raise InvalidError(f'"{name}" is not finite in float32, which psd takes for '
                               "divergence; only what never changes may be so")
        if not torch.equal(finite, tensor.isfinite()):
            raise InvalidError(f'"{name}" has numbers too large for float32, which is all that '
                               "psd stores; register it with persistent=False")
    if not tensor.is_floating_point() and (floats.abs() >= FLOAT32_EXACT_MAX).any():
        raise InvalidError(f'"{name}" has integers too large for float32, which is all that psd '
                           "stores; register it with persistent=False")


def check_embeddings(model: torch.nn.Module) -> None:
    for name, module in model.named_modules():
        if (isinstance(module, (torch.nn.Embedding, torch.nn.EmbeddingBag))
                and module.max_norm is not None and module.weight.requires_grad):
            raise InvalidError(
                f'the embedding "{name or type(module).__name__}" has max_norm, which rewrites its '
                "weight in the forward pass, and only psd's optimizer can change a trained "
                "parameter; drop max_norm, and scale the rows that it returns with torch.renorm")


def extent(tensor: torch.Tensor) -> range:
    """The addresses from its first byte to its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


def share_elements(first: torch.Tensor, second: torch.Tensor) -> bool:
    """For two whose extents overlap, as those of a matrix's separate columns also do."""
    if first.element_size() != second.element_size():
        return True
    start, size = first.data_ptr(), first.element_size()
    marks = torch.zeros((max(extent(first).stop, extent(second).stop) - start) // size,
                        dtype=torch.bool)
    marks.as_strided(first.shape, first.stride()).fill_(True)
    return bool(marks.as_strided(second.shape, second.stride(),
                                 (second.data_ptr() - start) // size).any())


def check_overlaps(tensors: Mapping[str, torch.Tensor], constants: Collection[str]) -> None:
    """psd would update each on its own, and loading one would overwrite the other."""
    reaching: list[str] = []
    for name in sorted((name for name in tensors if tensors[name].numel()),
                       key=lambda name: extent(tensors[name]).start):
        tensor = tensors[name]
        reaching = [other for other in reaching if tensor.data_ptr() in extent(tensors[other])]
        for other in reaching:
            if (not (name in constants and other in constants)
                    and tensors[other].device == tensor.device
                    and share_elements(tensors[other], tensor)):
                raise InvalidError(
                    f'"{other}" and "{name}" are two tensors on one storage, which psd would '
                    "update apart; to tie them, give both modules the same Parameter, as in "
                    "b.weight = a.weight, or keep one and take its view in forward(), as in "
                    "linear(x, a.weight.t())")
        reaching.append(name)
