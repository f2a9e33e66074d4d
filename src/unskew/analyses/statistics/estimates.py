"""Means, spreads and counts, from the total of the sites' noisy sums."""

import math
from typing import Any

import numpy as np
from pydantic import BaseModel

from unskew.data.schema.codebook import Codebook, ColumnEntry
from unskew.data.schema.schema import Feature
from unskew.queries.noisy_statistics import NoisyStatistics

FORMAT = 1
LEAST_COUNT = 4  # in deviations of the noise. A ratio with a smaller divisor is mostly noise


class NumberEstimate(BaseModel):
    """Of the values clamped to their bounds. `se` is the noise's part in `mean`."""

    name: str
    count: float
    mean: float | None = None
    se: float | None = None
    deviation: float | None = None
    deviation_at_floor: bool = False


class CountEstimate(BaseModel):
    """Unbiased, so some may be negative. `rest` counts blanks and other values."""

    name: str
    counts: dict[str, float]
    rest: float


class Statistics(BaseModel):
    format: int = FORMAT
    sites: list[str]
    unit: str
    epsilon: float
    delta: float
    noise_multiplier: float
    noise: float  # its deviation in each total over the sites
    secure_aggregation: bool
    columns: list[NumberEstimate | CountEstimate]
    label: NumberEstimate | CountEstimate | None


def statistics_of(
    query: NoisyStatistics, total: np.ndarray, sites: list[str], unit: str, secure: bool
) -> Statistics:
    columns, noise = query.columns, query.deviation * math.sqrt(len(sites))
    parts = np.split(total, np.cumsum(columns.widths)[:-1])
    found = [_estimate(f, p.tolist(), noise) for f, p in zip(columns.all, parts, strict=True)]
    return Statistics(
        sites=sites,
        unit=unit,
        epsilon=query.epsilon,
        delta=query.delta,
        noise_multiplier=query.mechanism.noise_multiplier,
        noise=noise,
        secure_aggregation=secure,
        columns=found[: len(columns.features)],
        label=found[-1] if columns.label else None,
    )


def _estimate(feature: Feature, sums: list[float], noise: float) -> NumberEstimate | CountEstimate:
    if feature.kind == "category":
        counts = dict(zip(feature.categories, sums[:-1], strict=True))
        return CountEstimate(name=feature.name, counts=counts, rest=sums[-1])
    count, total, squares = sums
    if count < LEAST_COUNT * noise:
        return NumberEstimate(name=feature.name, count=count)
    mean = min(max(total / count, -1), 1)
    variance = squares / count - mean**2
    # Its own standard error. Dividing by a spread that the noise brought near 0 would blow inputs up.
    floor = noise / count * math.sqrt(1 + 4 * mean**2 + mean**4)
    return NumberEstimate(
        name=feature.name,
        count=count,
        mean=feature.mean + feature.deviation * mean,
        se=feature.deviation * noise / count * math.hypot(1, mean),
        deviation=feature.deviation * math.sqrt(min(max(variance, floor), 1)),
        deviation_at_floor=variance < floor,
    )


def measured_codebook(codebook: Codebook, statistics: Statistics) -> dict[str, Any]:
    """The entries of a `--schema` file, with each estimate in place of its column's bounds."""
    found = {column.name: column for column in statistics.columns}
    values = codebook.model_dump(include={"classes", "decimal", "dates"}, exclude_defaults=True)
    values["spent"] = codebook.spent + statistics.epsilon
    if codebook.label:
        values["label"] = _entry(codebook.label, statistics.label)
    return values | {"columns": {k: _entry(v, found.get(k)) for k, v in codebook.columns.items()}}


def _entry(entry: ColumnEntry, found: NumberEstimate | CountEstimate | None) -> dict[str, Any]:
    values = entry.model_dump(exclude_defaults=True)
    if isinstance(found, NumberEstimate) and found.mean is not None:
        values |= {"mean": found.mean, "deviation": found.deviation}
        return {k: v for k, v in values.items() if k not in ("low", "high")}
    return values
