"""A model's whole state, and the change a site made to it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unskew.core.params import Params
from unskew.core.tree import record

Buffers = dict[str, Tensor]


@record(tag="core.Update")
class Update:
    """How the parameters moved, and where the buffers ended.

    Buffers are values, never differences, so that no correction can turn a variance negative.
    """

    params: Params
    buffers: Buffers

    def with_params(self, params: Params) -> "Update":
        return Update(params, self.buffers)


@record(tag="core.Weights")
class Weights:
    """A model's trainable parameters and its buffers. Frozen parameters stay in the module.

    Example:
        >>> update = end.weights - model
        >>> model + update
    """

    params: Params
    buffers: Buffers

    def with_params(self, params: Params) -> "Weights":
        return Weights(params, self.buffers)

    def __sub__(self, start: "Weights") -> Update:
        return Update(self.params - start.params, self.buffers)

    def __add__(self, update: Update) -> "Weights":
        if not isinstance(update, Update):
            raise TypeError(
                f"Weights take an Update, not {type(update).__name__}. For a move of the parameters "
                "alone, write model.with_params(model.params + move)"
            )
        return Weights(self.params + update.params, update.buffers)

    def is_finite(self) -> bool:
        if not self.params.flat.is_cpu:
            return bool(finite_flag([self]))
        # A sum is finite only if every term is. Buffers may hold infinities on purpose, as masks.
        return math.isfinite(self.params.flat.sum()) and not any(
            bool(buffer.isnan().any()) for buffer in self.buffers.values()
        )


def finite_flag(models: Sequence[Weights]) -> Tensor:
    """`is_finite` for all of them at once, without waiting for their device."""
    finite = torch.cat([model.params.flat for model in models]).sum().isfinite()
    buffers = [buffer for model in models for buffer in model.buffers.values()]
    floats = [buffer.reshape(-1) for buffer in buffers if buffer.is_floating_point()]
    return finite & ~torch.cat(floats).isnan().any() if floats else finite
