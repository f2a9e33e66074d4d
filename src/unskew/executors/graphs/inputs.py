"""What differs from one step to the next, in tensors that stay where a graph reads them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unskew.data.loader import BatchLoader

Batch = tuple[Tensor, Tensor]  # inputs and labels, with a leading axis of lanes
Draws = tuple[tuple[tuple[int, ...], float], ...]  # a pass's masks so far: shapes and keep rates


class ResidentLoader(BatchLoader):
    """Its row numbers are a tensor on the device already."""

    def _index(self, rows: Any) -> Tensor:
        return rows


class Masks:
    """The dropout masks of one step, for each lane. They are drawn before the graph is launched."""

    def __init__(self, lanes: int, device: torch.device) -> None:
        self._lanes, self._device = lanes, device
        self._kept: dict[Draws, Tensor] = {}
        self._passes: list[Draws] = []
        self._generator: torch.Generator | None = None

    def reader(self) -> Any:
        """What stands in for `KeyedDropout.masks` during one forward pass."""
        draws: Draws = ()

        def masks(like: Tensor, shape: Sequence[int], keep: float) -> Sequence[Tensor]:
            nonlocal draws
            earlier, draws = draws, (*draws, (tuple(shape), keep))
            if draws not in self._kept:
                self._kept[draws] = torch.ones((self._lanes, *shape), device=self._device)
                self._passes = [*(p for p in self._passes if p != earlier), draws]
            return (self._kept[draws] / keep).to(like.dtype).unbind()

        return masks

    def draw(self, lanes: Sequence[int], seeds: Sequence[int]) -> None:
        """The numbers that the plain path would draw for these lanes."""
        for draws in self._passes:
            self._generator = generator = self._generator or torch.Generator(self._device)
            for lane in lanes:
                generator.manual_seed(seeds[lane])
                for count, (_, keep) in enumerate(draws, 1):
                    self._kept[draws[:count]][lane].bernoulli_(keep, generator=generator)
