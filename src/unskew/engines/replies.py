"""The replies to one ask, spilling to disk when they outgrow memory."""

from collections.abc import Iterator, Mapping

import torch

from unskew.core import store
from unskew.core.tree import Tree, payload_bytes, tensors_of
from unskew.executors.hardware import working_bytes

LARGE_REPLY = 2**16  # bytes


class Replies(Mapping[int, Tree]):
    def __init__(self, device: torch.device) -> None:
        self._held: dict[int, Tree] = {}
        self.bytes = self._memory = 0
        self._budget = max(store.MEMORY_BUDGET, working_bytes(device))
        self._overflow = store.Store(None, device, budget=0)

    def add(self, site: int, reply: Tree) -> None:
        size = payload_bytes(reply)
        self.bytes += size
        self._memory += size - _broadcast_bytes(reply) if size > LARGE_REPLY else size
        if self._memory > self._budget:
            self._overflow[str(site)], reply = reply, self._overflow
        self._held[site] = reply

    def __getitem__(self, site: int) -> Tree:
        reply = self._held[site]
        return self._overflow[str(site)] if reply is self._overflow else reply

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self._held))  # whatever order they arrived in

    def __len__(self) -> int:
        return len(self._held)


def _broadcast_bytes(reply: Tree) -> int:
    """Return the bytes that take no memory, such as the zero parts of a joint gradient."""
    return sum(max(t.nbytes - t.untyped_storage().nbytes(), 0) for t in tensors_of(reply))
