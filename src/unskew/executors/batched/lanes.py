"""Stepping in and out of `vmap`.

Under `vmap` a rule sees one client's tensors, behind which lie all the clients', one to a lane. The
kernels and autograd work on those. This is the only file that uses PyTorch's private functorch
calls; should they change, the trial of each rule fails and clients run unstacked.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


class Lanes:
    """The innermost `vmap`, of `count` lanes."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._level = torch._C._functorch.current_level()

    def differ(self, tensor: Tensor) -> bool:
        """False for a tensor that all lanes share, such as a frozen weight."""
        return torch._C._functorch.is_batchedtensor(tensor)

    def stacked(self, tensor: Tensor) -> Tensor:
        """Every lane's value, along a leading axis."""
        return torch._C._functorch._remove_batch_dim(tensor, self._level, self.count, 0)

    def each(self, stacked: Tensor) -> Tensor:
        """The inverse of `stacked`."""
        return torch._C._functorch._add_batch_dim(stacked, 0, self._level)

    @contextmanager
    def outside(self) -> Iterator[None]:
        layer = torch._C._functorch.pop_dynamic_layer_stack()
        try:
            yield
        finally:
            torch._C._functorch.push_dynamic_layer_stack(layer)
