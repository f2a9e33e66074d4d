"""RACE's measure: the distance between tables of hashed inputs. It sees no labels."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from unskew.core.streams import stream
from unskew.federation.server import Federation
from unskew.federation.site import Site, task
from unskew.skew.features import row_chunks
from unskew.skew.withholding import cell_limit, filled_in

BITS, ROWS = 6, 1000
BLOCK_VALUES = 2**24
CELLS_A_BUCKET = 2  # times --min-cell: the least mean size of a bucket at a real site


def sketch(x: Tensor, planes: Tensor) -> np.ndarray:
    """Counts by row and bucket. `planes` are by row, bit (lowest first) and input."""
    rows, bits, width = planes.shape
    above = (x.flatten(1).to(planes) @ planes.reshape(-1, width).T > 0).view(len(x), rows, bits)
    buckets = above.to(planes.dtype) @ 2 ** torch.arange(bits, dtype=planes.dtype)
    cells = buckets.long() + torch.arange(rows) * 2**bits
    return cells.ravel().bincount(minlength=rows * 2**bits).view(rows, -1).int().numpy()


def sketch_distances(sketches: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """From each of `sketches` to each of `others` (or of themselves), from 0 to √2."""
    targets = sketches if others is None else others
    total = torch.zeros(len(sketches), len(targets), dtype=torch.float64)
    for row in range(sketches.shape[1]):
        left, right = (
            torch.from_numpy(s[:, row] / s[:, row].sum(1, keepdims=True))
            for s in (sketches, targets)
        )
        total += torch.cdist(left, right)
    if others is None:
        total = ((total + total.T) / 2).fill_diagonal_(0)
    return total.numpy() / sketches.shape[1]


def site_sketches(fed: Federation, bits: int = BITS, rows: int = ROWS) -> np.ndarray:
    """Ask for every site's sketch of its training rows, all made with the same random planes.

    Real sites get fewer, fuller buckets, and withhold those that are still small. The withheld rows
    are put back at random, since a site filled in evenly would look more typical than any can be.
    """
    rng = fed.rng("sketch")
    seed, sizes = int(rng.integers(2**62)), np.array(fed.sizes)[:, None]
    if min_cell := cell_limit(fed):
        bits = min(bits, max(int(np.log2(sizes.min() / (CELLS_A_BUCKET * min_cell))), 1))
    reported = np.stack(list(fed.ask(_sketch_site, fed.sites, seed, bits, rows).values()))
    if not min_cell:
        return reported
    added = filled_in(reported, sizes) - reported
    withheld = added.sum(2)
    return reported + rng.multinomial(withheld, added / np.maximum(withheld, 1)[..., None])


@task
def _sketch_site(site: Site, seed: int, bits: int, rows: int) -> np.ndarray:
    width = site.inputs(site.rows[:1]).numel()
    block = max(BLOCK_VALUES // (bits * width), 1)
    at_once = max(BLOCK_VALUES // (bits * min(block, rows)), 1)
    chunks = [
        part
        for chunk in row_chunks(site, site.rows)
        for part in np.split(chunk, range(at_once, len(chunk), at_once))
    ]
    table = np.zeros((rows, 2**bits), np.int32)
    for first in range(0, rows, block):
        planes = _planes(seed, first, (min(block, rows - first), bits, width))
        for chunk in chunks:
            table[first : first + block] += sketch(site.inputs(chunk), planes)
    return np.stack(list(map(site.reportable, table))) if cell_limit(site) else table


@lru_cache(maxsize=2)
def _planes(seed: int, first_row: int, shape: tuple[int, int, int]) -> Tensor:
    return torch.from_numpy(stream(seed, first_row).standard_normal(shape, np.float32))
