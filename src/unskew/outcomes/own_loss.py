"""Training on a user's loss."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from unskew.core.errors import InputError
from unskew.outcomes.base import Outcome
from unskew.outcomes.regression import Regression


class OwnLoss:
    """Stands in for the `usual` outcome where gradients are taken. Scores keep the usual loss."""

    def __init__(self, usual: Outcome, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.usual, self._function = usual, function
        self.was_used = False

    def __getattr__(self, name: str) -> Any:
        if name == "usual" or name.startswith("_"):  # asked for while it is being unpickled
            raise AttributeError(name)
        return getattr(self.usual, name)

    def move_to(self, device: torch.device) -> None:
        """Move a loss that is a module, with such tensors as its class weights, to `device`.

        It is moved and not copied, since a callback may change it between rounds.
        """
        if isinstance(self._function, nn.Module):
            self._function.to(device)

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        self.was_used = True
        if isinstance(self.usual, Regression):
            y = self.usual.standardised(y).to(output.dtype)
        value = self._function(output if self.usual.kind == "classes" else output[:, 0], y)
        is_number = isinstance(value, Tensor) and not value.ndim
        if not is_number or (output.requires_grad and not value.requires_grad):
            raise InputError(
                "--loss must return a tensor of one number that has a gradient: the mean over the "
                "batch. End it with .mean(), and use neither .item() nor NumPy."
            )
        return value

    def summed_loss(self, output: Tensor, y: Tensor) -> Tensor:
        return len(y) * self.loss(output, y)
