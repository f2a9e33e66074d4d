"""Which module holds which tensors, for the methods that split a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from torch import nn

from unskew.models.layers import BATCH_NORMS, is_a


@dataclass(frozen=True)
class LayerMap:
    """A tensor that several modules hold has the name of its first place, as in the weights."""

    held: tuple[tuple[str, str], ...] = ()  # pairs of a module and one of its own tensors
    trained: tuple[str, ...] = ()  # the modules with trainable tensors, by their last call
    batch_norms: tuple[str, ...] = ()

    @staticmethod
    def of(module: nn.Module, called: Sequence[nn.Module]) -> "LayerMap":
        names = {layer: name for name, layer in module.named_modules()}
        first = {
            id(t): name for name, t in chain(module.named_parameters(), module.named_buffers())
        }
        return LayerMap(
            held=tuple(
                (name, first[id(tensor)])
                for layer, name in names.items()
                for tensor in chain(layer.parameters(False), layer.buffers(False))
            ),
            trained=tuple(
                names[layer]
                for layer in reversed(dict.fromkeys(reversed(called)))
                if any(tensor.requires_grad for tensor in layer.parameters(False))
            ),
            batch_norms=tuple(name for layer, name in names.items() if is_a(layer, *BATCH_NORMS)),
        )
