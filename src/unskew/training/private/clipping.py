"""The sum of the units' gradients, each clipped first. A unit is a row, or a group of rows.

No row's gradient may depend on another row. So a model runs on a whole batch only if it is a chain
of layers known to keep rows apart. Any other sees one row at a time.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from unskew.core.weights import Weights
from unskew.models.functional import FunctionalModule
from unskew.training.private import layerwise
from unskew.training.private.layerwise import clip_factors, row_norms

BY_LAYER, VECTORISED, ROW_BY_ROW = "layer by layer", "vectorised", "row by row"
CPU_VALUES, GPU_VALUES = 2**23, 2**28  # in one chunk of rows

# vmap then loops over the rows in that one operation, which is exact.
warnings.filterwarnings("ignore", "There is a performance drop because we have not yet implemented")

Load = Callable[[np.ndarray], tuple[Tensor, Tensor]]


def path_for(net: FunctionalModule, weights: Weights, x: Tensor, y: Tensor, grouped: bool) -> str:
    """The fastest exact way for this model. `x` and `y` are any rows to try it on."""
    if net.architecture.plain_only:
        return ROW_BY_ROW
    if not grouped and not net.architecture.calling.parts and layerwise.suits(net.module, x):
        return BY_LAYER
    try:
        row_gradients(net, weights, x, y, VECTORISED)
    except RuntimeError:  # such as a recurrent layer, or a branch on a value
        return ROW_BY_ROW
    return VECTORISED


def clipped_sum(
    net: FunctionalModule,
    weights: Weights,
    load: Load,
    rows: np.ndarray,
    units: np.ndarray | None,
    clip: float,
    path: str,
) -> Tensor:
    """`units` numbers each of `rows`' group, in rising order. Without it, each row is a unit."""
    flat = weights.params.flat
    total, size = torch.zeros_like(flat), _chunk_size(net, flat, path)
    if path == BY_LAYER:
        for part in _chunks(len(rows), size):
            layerwise.add_clipped(total, net, weights, *load(rows[part]), clip)
        return total
    starts = np.arange(len(rows)) if units is None else np.unique(units, return_index=True)[1]
    bounds = np.append(starts, len(rows))
    for some in _chunks(len(starts), size):
        counts = np.diff(bounds[some.start : some.stop + 1])
        own = rows[bounds[some.start] : bounds[some.stop]]
        if units is None:
            gradients = row_gradients(net, weights, *load(own), path)
        else:
            place = torch.from_numpy(np.repeat(np.arange(len(counts)), counts)).to(flat.device)
            gradients = flat.new_zeros(len(counts), len(flat))
            for part in _chunks(len(own), size):
                gradients.index_add_(
                    0, place[part], row_gradients(net, weights, *load(own[part]), path)
                )
            gradients /= torch.from_numpy(counts).to(flat)[:, None]
        factors = clip_factors(row_norms(gradients), clip, flat)
        total += factors @ gradients.nan_to_num_(0, 0, 0)
    return total


def row_gradients(
    net: FunctionalModule, weights: Weights, x: Tensor, y: Tensor, path: str
) -> Tensor:
    """A flat gradient for each row."""
    layout, flat = weights.params.layout, weights.params.flat.detach()

    def loss(tensors: list[Tensor], row: Tensor, label: Tensor) -> Tensor:
        output, _ = net(tensors, weights.buffers, row[None], "train", nullcontext())
        return net.outcome.loss(output, label[None])

    if path == VECTORISED:
        each = torch.func.vmap(torch.func.grad(loss), (None, 0, 0), randomness="different")
        return torch.cat([g.reshape(len(y), -1) for g in each(layout.views(flat), x, y)], 1)
    gradients, leaf = flat.new_empty(len(y), len(flat)), flat.requires_grad_()
    with torch.enable_grad():
        for i, (row, label) in enumerate(zip(x, y, strict=True)):
            value = loss(layout.views(leaf), row, label)
            gradients[i] = torch.autograd.grad(value, leaf)[0] if value.requires_grad else 0
    return gradients


def _chunk_size(net: FunctionalModule, flat: Tensor, path: str) -> int:
    held = layerwise.values_per_row(net.module) if path == BY_LAYER else len(flat)
    room = CPU_VALUES if flat.device.type == "cpu" else GPU_VALUES
    return max(room // (held + net.architecture.activations_per_row), 4)


def _chunks(count: int, size: int) -> Iterator[slice]:
    """Even parts of at most `size`."""
    parts = -(-count // size)
    return (slice(a, b) for a, b in pairwise(count * i // max(parts, 1) for i in range(parts + 1)))
