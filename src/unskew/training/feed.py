"""Turning row numbers into a model's inputs, a whole batch at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unskew.core.streams import seed_for, torch_stream
from unskew.data.federated import Federated, Split
from unskew.data.images import augment


class Feeder:
    """Gathers, scales, augments, adds a site's noise and standardises, in that order."""

    def __init__(
        self, data: Federated, dtype: torch.dtype, augmentation: Sequence[str] = ()
    ) -> None:
        self._data = data
        self._dtype = dtype
        self._augmentation = augmentation
        self.is_random = bool(augmentation) or data.noise is not None
        self._device = data.train.x.device
        self._row_axes = [1] * len(data.input_shape)
        self._mean, self._deviation = (
            torch.tensor(values, dtype=dtype, device=self._device).view(-1, *self._row_axes[1:])
            for values in (data.scaling.mean, data.scaling.deviation)
        )

    def plain(self, split: Split, rows: np.ndarray) -> Tensor:
        """Inputs for scoring, with nothing random in them."""
        return self._standardised(self._scaled(split, self._index(rows)))

    def unaugmented(self, rows: np.ndarray, seed: int) -> Tensor:
        """Training inputs with their site's noise, but as they are otherwise."""
        index = self._index(rows)
        return self._standardised(
            self._disturbed(self._scaled(self._data.train, index), index, seed, ())
        )

    def batches(self, rows: np.ndarray, seeds: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Training inputs and labels for a (clients, batch) array of rows, with a seed for each."""
        train, index = self._data.train, self._index(rows.reshape(-1))
        x = self._scaled(train, index).unflatten(0, rows.shape)
        if self.is_random:
            parts = zip(x, index.view(rows.shape), seeds, strict=True)
            x = torch.stack([self._disturbed(*part, self._augmentation) for part in parts])
        return self._standardised(x), train.y.index_select(0, index).view(rows.shape)

    def batch(self, rows: np.ndarray, seed: int) -> tuple[Tensor, Tensor]:
        x, y = self.batches(rows[None], [seed])
        return x[0], y[0]

    def _index(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows).to(self._device)

    def _scaled(self, split: Split, index: Tensor) -> Tensor:
        x, divisor = split.x.index_select(0, index).to(self._dtype), self._data.scaling.divisor
        return x if divisor == 1 else x.div_(divisor)

    def _disturbed(self, x: Tensor, index: Tensor, seed: int, steps: Sequence[str]) -> Tensor:
        generator = torch_stream(seed_for(seed, "inputs"))
        x = augment(x, steps, generator)
        if self._data.noise is None:
            return x
        levels = self._data.noise[index].view(-1, *self._row_axes)
        return x + levels * torch.randn(x.shape, generator=generator).to(x)

    def _standardised(self, x: Tensor) -> Tensor:
        return x.sub_(self._mean).div_(self._deviation) if len(self._mean) else x
