"""The lines of Table 1. Shares and differences are worked out only from figures that are shown."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from unskew.analyses.describe.results import MissingValues, Row
from unskew.analyses.describe.table import Columns
from unskew.queries.describe.counts import CellCounts, TableLayout
from unskew.queries.describe.figures import FIGURES


def count_or_none(count: float) -> int | None:
    return None if math.isnan(count) else round(count)


def number_or_none(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def table_rows(
    layout: TableLayout, counts: CellCounts, table: Columns, groups: Sequence[str]
) -> list[Row]:
    numbers = {variable.name: place for place, variable in enumerate(layout.numbers)}
    rows: list[Row] = []
    for name in layout.columns:
        if name in numbers:
            is_binary = not counts.not_binary[numbers[name]] and counts.coarse[numbers[name]].any()
            rows += _of_number(layout, name, table, numbers[name], groups, bool(is_binary))
        else:
            rows += _of_category(layout, name, table, groups)
    return rows


def _of_category(
    layout: TableLayout, name: str, table: Columns, groups: Sequence[str]
) -> Iterator[Row]:
    *by_level, missing = table.rows[layout.lines[name]]
    valued = table.rows[0] - missing
    for level, counts in zip(layout.variable(name).levels, by_level, strict=True):
        differences = _differences(table.rows[0], valued, counts / valued)
        for place, group in enumerate(groups):
            yield Row(
                name,
                level,
                group,
                "category",
                n=count_or_none(counts[place]),
                missing=count_or_none(missing[place]),
                share=number_or_none(counts[place] / valued[place]),
                difference=number_or_none(differences[place]),
            )


def _of_number(
    layout: TableLayout,
    name: str,
    table: Columns,
    number: int,
    groups: Sequence[str],
    is_binary: bool,
) -> Iterator[Row]:
    valued, missing = table.rows[layout.lines[name]]
    means, sds = table.figures[number, :, :2].T
    differences = _differences(table.rows[0], valued, means, None if is_binary else sds)
    for place, group in enumerate(groups):
        figures = map(number_or_none, table.figures[number, place])
        yield Row(
            name,
            "",
            group,
            "binary" if is_binary else layout.variable(name).kind,
            n=count_or_none(valued[place]),
            missing=count_or_none(missing[place]),
            share=number_or_none(means[place]) if is_binary else None,
            ones=count_or_none(means[place] * valued[place]) if is_binary else None,
            difference=number_or_none(differences[place]),
            **dict(zip(FIGURES, figures, strict=True)),
        )


def _differences(
    sizes: np.ndarray, valued: np.ndarray, means: np.ndarray, sds: np.ndarray | None = None
) -> np.ndarray:
    """Standardise each group's difference from the other rows. Without `sds`, the means are shares."""
    variances = means * (1 - means) if sds is None else sds**2
    if len(occupied := np.flatnonzero(sizes != 0)) == 3:  # everybody and two groups
        other = np.arange(len(sizes))
        other[occupied[1:]] = occupied[:0:-1]
        other_means, other_variances = means[other], variances[other]
    else:
        others = np.where(valued < valued[0], valued[0] - valued, np.nan)
        other_means = means[0] + (means[0] - means) * valued / others
        between = (means - other_means) ** 2 * valued * others / valued[0]
        squares = variances[0] * (valued[0] - 1) - variances * (valued - 1) - between
        other_variances = other_means * (1 - other_means) if sds is None else squares / (others - 1)
    spread = np.sqrt((variances + other_variances) / 2)
    differences = (means - other_means) / spread
    differences[spread < 1e-6 * np.sqrt(variances[0])] = np.nan  # which is 0 but for rounding
    differences[0] = np.nan
    return differences


@np.errstate(invalid="ignore")
def missing_by_site(
    layout: TableLayout, table: Columns, sites: Sequence[str]
) -> list[MissingValues]:
    lines = {name: table.rows[span.stop - 1] for name, span in layout.lines.items()}
    return [
        MissingValues(site, name, count_or_none(line[at]), number_or_none(line[at] / size))
        for at, (site, size) in enumerate(zip(sites, table.rows[0], strict=True))
        for name, line in lines.items()
    ]
