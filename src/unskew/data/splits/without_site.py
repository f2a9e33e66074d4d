"""A data set without one of its sites, and that site's own rows."""

from dataclasses import replace

import numpy as np

from unskew.core.errors import InputError, unknown
from unskew.data.dataset import Dataset, Rows
from unskew.data.lazy import subset
from unskew.data.names import value_key


def without_site(dataset: Dataset, name: str) -> Dataset:
    site = _number_of(dataset, name)

    def others(rows: Rows | None) -> Rows | None:
        if rows is None or rows.site is None:
            return rows
        kept = np.flatnonzero(rows.site != site)
        return _taken(replace(rows, site=rows.site - (rows.site > site)), kept) or None

    train = others(dataset.train)
    assert train is not None
    sites = [own for number, own in enumerate(dataset.sites) if number != site]
    text = f"{dataset.description}\nThe site {dataset.sites[site]} is left out.".strip()
    return replace(dataset, train=train, test=others(dataset.test), sites=sites, description=text)


def rows_of_site(dataset: Dataset, name: str) -> list[Rows]:
    """Its training rows and, if it has any, those in the separate test set."""
    site = _number_of(dataset, name)
    parts = [rows for rows in (dataset.train, dataset.test) if rows and rows.site is not None]
    return [own for rows in parts if (own := _taken(rows, np.flatnonzero(rows.site == site)))]


def _number_of(dataset: Dataset, name: str) -> int:
    if len(dataset.sites) < 2:
        raise InputError("--without-site needs data with two sites or more. Name them with --site.")
    if name in dataset.sites:
        return dataset.sites.index(name)
    if value_key(name) not in (keys := list(map(value_key, dataset.sites))):
        raise unknown("site", name, dataset.sites)
    return keys.index(value_key(name))


def _taken(rows: Rows, kept: np.ndarray) -> Rows:
    return replace(rows, **{key: subset(v, kept) for key, v in vars(rows).items() if v is not None})
