"""Many sites' vectors as matrices, a few at a time where they would not all fit in memory."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

BLOCK_BYTES = 2**28


class Blocks:
    """Iterates over (places in `sites`, their vectors as rows)."""

    def __init__(self, sites: Sequence[int], vector_of: Callable[[int], Tensor]) -> None:
        self._sites, self._vector_of = sites, vector_of
        size = max(BLOCK_BYTES // vector_of(sites[0]).nbytes, 1)
        self.spans = [slice(first, first + size) for first in range(0, len(sites), size)]
        self._only = self._stacked(self.spans[0]) if len(self.spans) == 1 else None

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        for span in self.spans:
            yield span, self._stacked(span) if self._only is None else self._only

    def _stacked(self, span: slice) -> Tensor:
        return torch.stack([self._vector_of(site) for site in self._sites[span]])
