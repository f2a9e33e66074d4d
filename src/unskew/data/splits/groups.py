"""Groups: rows, such as one patient's visits, that no split may part."""

from dataclasses import replace

import numpy as np

from unskew.core.notes import Note, NoteKind
from unskew.data.dataset import Dataset, Rows


def representatives(groups: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One row of each group, in the rows' order; and for every row, its group's place among them.

    It is a row of the group's rarest stratum, so that rare outcomes are shared out evenly.
    """
    _, stratum, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    order = np.argsort(sizes[stratum], kind="stable")
    chosen = order[np.unique(groups[order], return_index=True)[1]]
    chosen, place = np.unique(chosen, return_inverse=True)
    return chosen, place[np.unique(groups, return_inverse=True)[1]]


def row_per_group(rows: Rows, strata: np.ndarray) -> tuple[Rows, np.ndarray]:
    """What a partition needs of each group, and each row's place there."""
    if rows.group is None:
        return rows, np.arange(len(rows))
    chosen, place = representatives(rows.group, strata)
    site, domain = (None if part is None else part[chosen] for part in (rows.site, rows.domain))
    return Rows(None, rows.y[chosen], site, domain), place


def with_groups_by_site(dataset: Dataset) -> Dataset:
    """Sites number their own patients, so one id at two sites is two groups."""
    parts = [rows for rows in (dataset.train, dataset.test) if rows is not None]
    if any(rows.group is None or rows.site is None for rows in parts):
        return dataset
    sites = len(dataset.sites)
    train, *test = (replace(rows, group=rows.group * sites + rows.site) for rows in parts)  # type: ignore[operator, arg-type]
    return replace(dataset, train=train, test=test[0] if test else None)


def overlap_notes(dataset: Dataset) -> list[str]:
    """A separate test set is the one split that the user made."""
    train, test = dataset.train.group, None if dataset.test is None else dataset.test.group
    if train is None or test is None or not (shared := np.isin(test, train).sum()):
        return []
    text = (
        f"{shared:,} of the {len(test):,} test rows belong to groups that have training rows too, "
        "so test scores flatter. Take those groups out of one of the two."
    )
    return [Note(text, NoteKind.DOUBT, "groups in the test set")]
