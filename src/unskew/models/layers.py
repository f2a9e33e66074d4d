"""A module's layers: their kinds, their modes, and changes that leave the mathematics alone."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

Phase = Literal["train", "lone row", "eval"]
BATCH_NORMS = (_BatchNorm, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def is_a(layer: nn.Module, *kinds: type) -> bool:
    """As `isinstance`, but TorchScript keeps only the name of a layer's class."""
    if isinstance(layer, torch.jit.ScriptModule):
        return layer.original_name in [kind.__name__ for kind in kinds]
    return isinstance(layer, kinds)


def tidied(module: nn.Module) -> nn.Module:
    """With dense gradients, buffers that own their memory, and `torch.compile` bypassed."""
    copies: dict[int, tuple[Tensor, Tensor]] = {}  # the first keeps the id from being reused
    for layer in module.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.sparse = False
        if type(layer).__name__ == "OptimizedModule":  # it would recompile for each set of weights
            layer.forward = layer.get_submodule("_orig_mod").__call__
        for name, buffer in list(layer._buffers.items()):
            if buffer is None or nn.parameter.is_lazy(buffer):
                continue
            if buffer.layout != torch.strided:  # no file or message holds a sparse tensor
                layer.register_buffer(name, buffer, persistent=False)
            elif buffer._is_view() or not buffer.is_contiguous():
                own = buffer.detach().clone(memory_format=torch.contiguous_format)
                layer._buffers[name] = copies.setdefault(id(buffer), (buffer, own))[1]
    return module


def held_in_eval(module: nn.Module) -> tuple[str, ...]:
    """The layers of a new module that are meant to stay in `eval()`.

    Loaders return whole models in that mode, so it counts only in a frozen part, or in a single
    layer whose parent is in training mode.
    """
    return tuple(dict.fromkeys(_held(module, "")))


def _held(parent: nn.Module, prefix: str) -> Iterator[str]:
    for name, layer in parent.named_children():
        trains = [parameter.requires_grad for parameter in layer.parameters()]
        frozen = not any(trains) and (trains or parent.training)
        single = parent.training and not list(layer.children())
        if not layer.training and (frozen or single):
            yield from (n for n, m in layer.named_modules(prefix=prefix + name) if not m.training)
        else:
            yield from _held(layer, f"{prefix}{name}.")


def set_phase(module: nn.Module, held: Sequence[str], phase: Phase) -> None:
    module.train(phase != "eval")
    names = set(held)
    for name, layer in module.named_modules():
        # A lone row has no batch statistics, so it uses the running ones.
        if name in names or (phase == "lone row" and is_a(layer, *BATCH_NORMS)):
            layer.training = False


def layers_digest(module: nn.Module) -> str:
    """Of each layer's kind and each saved tensor's shape, whatever the factory took them from."""
    kinds = [getattr(m, "original_name", type(m).__name__) for m in module.modules()]
    state = module.state_dict(keep_vars=True).items()
    tensors = [(k, tuple(v.shape), v.requires_grad) for k, v in state if isinstance(v, Tensor)]
    return hashlib.sha256(repr((kinds, tensors)).encode()).hexdigest()


def fixed_statistics(module: nn.Module) -> tuple[str, ...]:
    """The buffers of the BatchNorm layers that are now in `eval()`."""
    still = [(n, m) for n, m in module.named_modules() if is_a(m, *BATCH_NORMS) and not m.training]
    return tuple(name for prefix, layer in still for name, _ in layer.named_buffers(prefix))
