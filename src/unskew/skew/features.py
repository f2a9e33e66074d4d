"""Histograms of a few features of each row, on bin edges that all sites share."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.core.streams import stream
from unskew.core.tree import record
from unskew.federation.server import Federation
from unskew.federation.site import Site, task

EDGES = (-1.2, -0.5, 0, 0.5, 1.2)  # in pooled standard deviations from the pooled mean
BINS = len(EDGES) + 1
MOST_COLUMNS = 512
MOST_NAMED_COLUMNS = 5000  # of a table, whose findings are of use only under their names
PROJECTIONS = 64
GRID = 4
MOST_ROWS = 10_000  # of one site; more would add time and no certainty
CHUNK_VALUES = 2**23
ROW_STATISTICS = ("mean value", "contrast", "lowest value", "highest value")


@record(tag="skew.Histograms")
class Histograms:
    """`counts` are rows by site, class, feature and bin. `names` repeat for a one-hot column."""

    names: list[str]
    edges: np.ndarray
    counts: np.ndarray


def feature_histograms(fed: Federation) -> Histograms:
    """Two asks: each feature's mean and variance, then the counts."""
    moments = fed.ask(_moments, fed.sites).values()
    rows, means, variances = (np.array(part) for part in zip(*moments, strict=True))
    mean = np.average(means, axis=0, weights=rows)
    deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=rows))
    edges = mean[:, None] + np.outer(deviation, EDGES)
    edges[deviation <= 1e-6 * abs(mean)] = np.inf  # constant but for rounding, so one bin
    counts = np.zeros((len(fed.sites), len(fed.outcome.bands), len(mean), BINS), np.int32)
    for site, (held, own) in fed.ask(_counts, fed.sites, edges).items():
        counts[site, held] = own
    return Histograms(_names(fed), edges, counts)


def binned(site: Site, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bin of each feature of each of a site's rows, and the rows' classes."""
    values, labels = _described(site)
    return (values[:, :, None] > edges).sum(2), labels


@task
def _moments(site: Site) -> tuple[int, np.ndarray, np.ndarray]:
    values, _ = _described(site)
    return len(values), values.mean(0, np.float64), values.var(0, np.float64)


@task
def _counts(site: Site, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bins, labels = binned(site, edges)
    held, place = np.unique(labels, return_inverse=True)
    cells = (place[:, None] * len(edges) + np.arange(len(edges))) * BINS + bins
    counts = np.bincount(cells.ravel(), minlength=len(held) * len(edges) * BINS)
    return held, counts.reshape(len(held), len(edges), BINS).astype(np.uint16)


def row_chunks(site: Site, rows: np.ndarray) -> list[np.ndarray]:
    """`rows` in pieces whose inputs fit in memory."""
    size = max(CHUNK_VALUES // site.inputs(rows[:1]).numel(), 1)
    return np.split(rows, range(size, len(rows), size))


def _described(site: Site) -> tuple[np.ndarray, np.ndarray]:
    def describe() -> tuple[np.ndarray, np.ndarray]:
        columns = site.schema.columns
        most = MOST_ROWS * MOST_COLUMNS // max(len(columns), MOST_COLUMNS)
        most = most if _is_named(columns) else MOST_ROWS
        chosen = np.sort(site.rng("features").permutation(site.size)[:most])
        chunks = row_chunks(site, site.rows[chosen])
        inputs = (site.inputs(rows).cpu().float() for rows in chunks)
        values = torch.cat([x if _is_named(columns) else _features(x) for x in inputs])
        return values.numpy(), site.outcome.band_of(site.labels[chosen])

    return site.memo("features", describe)


def _features(x: Tensor) -> Tensor:
    flat = x.flatten(1)
    if not _is_image(x.shape[1:]) and flat.shape[1] <= MOST_COLUMNS:
        return flat
    overall = torch.stack([flat.mean(1), flat.std(1), flat.amin(1), flat.amax(1)], 1)
    if not _is_image(x.shape[1:]):
        return torch.cat([overall, flat @ _directions(flat.shape[1])], 1)
    roughness = torch.stack([x.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (3, 2)], 1)
    tints = x.mean((2, 3)) - overall[:, :1]
    regions = F.adaptive_avg_pool2d(x.mean(1), GRID).flatten(1)
    return torch.cat([overall, roughness, regions, tints[:, : _tints(x.shape[1])]], 1)


def _names(fed: Federation) -> list[str]:
    shape, width = fed.input_shape, math.prod(fed.input_shape)
    if _is_image(shape):
        cells = range(1, GRID + 1)
        return [
            *ROW_STATISTICS,
            "roughness across",
            "roughness down",
            *(f"region {row},{column}" for row in cells for column in cells),
            *(f"channel {number + 1}" for number in range(_tints(shape[0]))),
        ]
    if width > MOST_COLUMNS and not _is_named(fed.columns):
        return [*ROW_STATISTICS, *(f"projection {number + 1}" for number in range(PROJECTIONS))]
    return list(fed.columns) or [f"input {number + 1}" for number in range(width)]


def _is_named(columns: Sequence[str]) -> bool:
    return 0 < len(columns) <= MOST_NAMED_COLUMNS


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and min(shape[1:]) >= GRID


def _tints(channels: int) -> int:
    return channels if channels > 1 else 0


@lru_cache(maxsize=1)
def _directions(width: int) -> Tensor:
    draws = stream("feature projections").standard_normal((width, PROJECTIONS), np.float32)
    return torch.from_numpy(draws)
