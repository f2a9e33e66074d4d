"""Turning row numbers into a model's inputs, a whole batch at a time."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unskew.core.streams import seed_for, torch_stream
from unskew.core.transfer import send_to
from unskew.data.federated import FederatedDataset, Scaling, Split
from unskew.data.images import augment
from unskew.data.large_numbers import are_rounded, may_be_rounded, rounded_rows
from unskew.data.lazy import LazyTensor
from unskew.data.sparse import SparseRows, Stored

# A mean that is more deviations than this from 0 would cost float32 three of its seven digits.
FAR_FROM_ZERO = 1000


def rows_beyond_floats(x: Stored) -> Tensor | None:
    """Return a few rows with whole numbers that float32 would round, if there are any."""
    if not may_be_rounded(x.dtype):
        return None
    if isinstance(x, SparseRows):
        entries = torch.from_numpy(np.flatnonzero(are_rounded(x.values.cpu().numpy()))[:1])
        return (
            x[torch.searchsorted(x.starts.cpu(), entries, right=True) - 1] if len(entries) else None
        )
    found = x.rows.rounded if isinstance(x, LazyTensor) else rounded_rows(x.cpu().numpy())
    return None if found is None else torch.from_numpy(found).to(x.dtype)


class Scaler:
    """From stored values to a model's inputs. Each step may work in place."""

    def __init__(
        self, scaling: Scaling, axes: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self._divisor, self._dtype = scaling.divisor, dtype
        pairs = zip(scaling.mean, scaling.deviation, strict=True)
        is_far = any(abs(mean) > FAR_FROM_ZERO * deviation for mean, deviation in pairs)
        self._wide = torch.float64 if is_far and device.type != "mps" else dtype
        self._mean, self._deviation = (
            torch.tensor(values, dtype=self._wide, device=device).view(-1, *[1] * (axes - 1))
            for values in (scaling.mean, scaling.deviation)
        )

    def gathered(self, x: Stored, index: Tensor) -> Tensor:
        return self.scaled(x.index_select(0, index))

    def scaled(self, rows: Tensor) -> Tensor:
        rows = rows.to(self._wide if may_be_rounded(rows.dtype) else self._dtype)
        return rows if self._divisor == 1 else rows.div_(self._divisor)

    def standardised(self, x: Tensor) -> Tensor:
        if not len(self._mean):
            return x
        return x.sub_(self._mean.to(x.dtype)).div_(self._deviation.to(x.dtype)).to(self._dtype)


class BatchLoader:
    """Gathers, scales, augments, adds a site's noise and standardises, in that order."""

    def __init__(
        self, data: FederatedDataset, dtype: torch.dtype, augmentation: Sequence[str] = ()
    ) -> None:
        self._data, self.dtype = data, dtype
        self._augmentation = augmentation
        self._disturbs = bool(augmentation) or data.noise is not None
        self.is_random = self._disturbs or isinstance(data.train.x, LazyTensor)
        self._device = data.train.x.device
        self.values_per_row = math.prod(data.input_shape)
        self._row_axes = [1] * len(data.input_shape)
        self._scaler = Scaler(data.scaling, len(data.input_shape), dtype, self._device)

    def plain(self, split: Split, rows: np.ndarray) -> Tensor:
        """Inputs for scoring, with nothing random in them."""
        return self._scaler.standardised(self._scaler.gathered(split.x, self._index(rows)))

    def unaugmented(self, rows: np.ndarray, seed: int) -> Tensor:
        """Training inputs with their site's noise, but as they are otherwise."""
        index = self._index(rows)
        return self._scaler.standardised(
            self._disturbed(self._scaler.gathered(self._data.train.x, index), index, [seed], ())
        )

    def batches(self, rows: np.ndarray, seeds: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Training inputs and labels for a (clients, batch) array of rows, with a seed for each."""
        train, index = self._data.train, self._index(rows.reshape(-1))
        if isinstance(train.x, LazyTensor):
            drawn = np.stack(list(map(train.x.rows.read, rows, seeds)))
            x = self._scaler.scaled(torch.from_numpy(drawn).to(self._device)).flatten(0, 1)
        else:
            x = self._scaler.gathered(train.x, index)
        if self._disturbs:
            x = self._disturbed(x, index, seeds, self._augmentation).contiguous()
        x, y = self._scaler.standardised(x), train.y.index_select(0, index)
        return x.unflatten(0, rows.shape), y.unflatten(0, rows.shape)

    def batch(self, rows: np.ndarray, seed: int) -> tuple[Tensor, Tensor]:
        x, y = self.batches(rows[None], [seed])
        return x[0], y[0]

    def _index(self, rows: np.ndarray) -> Tensor:
        return send_to(torch.from_numpy(rows), self._device)

    def _disturbed(
        self, x: Tensor, index: Tensor, seeds: Sequence[int], steps: Sequence[str]
    ) -> Tensor:
        """Augment and add noise to batches of one size that lie end to end, each by its own seed."""
        generators = [torch_stream(seed_for(seed, "inputs")) for seed in seeds]
        x = augment(x, steps, *generators)
        if self._data.noise is None:
            return x
        levels = self._data.noise[index].view(-1, *self._row_axes)
        shape = len(x) // len(seeds), *x.shape[1:]
        noise = torch.cat([torch.randn(shape, generator=generator) for generator in generators])
        return x + levels * send_to(noise.to(x.dtype), x.device)
