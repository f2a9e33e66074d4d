"""Putting off a convolution until its pooling is called, so that one kernel can do both.

The module gets an empty tensor of the right shape. If it does anything else with that, or keeps it
beyond the pass, the values are computed into it first.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from weakref import ref

from torch import Tensor


@dataclass
class Deferred:
    plain: Callable[[], Tensor]
    pooled: Callable[[], Tensor]
    empty: Callable[[], Tensor]

    def then(self, rising: Callable[[Tensor], Tensor]) -> "Deferred":
        plain, pooled = self.plain, self.pooled
        return Deferred(lambda: rising(plain()), lambda: rising(pooled()), self.empty)


class DeferredTensors:
    def __init__(self) -> None:
        self.open: dict[int, tuple[ref[Tensor], Deferred]] = {}

    def make(self, deferred: Deferred, stand_in: Tensor | None = None) -> Tensor:
        stand_in = deferred.empty() if stand_in is None else stand_in
        key, table = id(stand_in), self.open
        table[key] = ref(stand_in, lambda _: table.pop(key, None)), deferred
        return stand_in

    def of(self, value: Any) -> Deferred | None:
        return self.open[id(value)][1] if id(value) in self.open else None

    def keep(self, values: Iterable[Any]) -> None:
        """Fill in any stand-ins among a function's arguments."""
        for value in values:
            if isinstance(value, list | tuple):
                self.keep(value)
            elif id(value) in self.open:
                value.copy_(self.open.pop(id(value))[1].plain())

    def keep_all(self) -> None:
        self.keep([stand_in() for stand_in, _ in list(self.open.values())])
