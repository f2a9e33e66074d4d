"""The replies to one ask, spilling to disk when they outgrow memory."""

from collections.abc import Iterator, Mapping

import torch

from unskew.core import store
from unskew.core.tree import Tree, payload_bytes
from unskew.executors.hardware import working_bytes


class Replies(Mapping[int, Tree]):
    def __init__(self, device: torch.device) -> None:
        self._held: dict[int, Tree] = {}
        self.bytes = 0
        self._budget = max(store.MEMORY_BUDGET, working_bytes(device))
        self._overflow = store.Store(None, device, budget=0)

    def add(self, site: int, reply: Tree) -> None:
        self.bytes += payload_bytes(reply)
        if self.bytes > self._budget:
            self._overflow[str(site)], reply = reply, self._overflow
        self._held[site] = reply

    def __getitem__(self, site: int) -> Tree:
        reply = self._held[site]
        return self._overflow[str(site)] if reply is self._overflow else reply

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self._held))  # whatever order they arrived in

    def __len__(self) -> int:
        return len(self._held)
