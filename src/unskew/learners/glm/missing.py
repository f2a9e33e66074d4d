"""Missing values in a linear model: saying that they bias it, and leaving their rows out.

A row that lacks a column is not adjusted for it. If that column is a confounder, the other
estimates take over its effect in those rows, with or without an indicator for them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from unskew.core.errors import listed
from unskew.core.notes import Note, NoteKind
from unskew.data.schema.schema import Schema
from unskew.learners.glm.terms import Term
from unskew.learners.samples import RowCounts, Sample, missing_cells

BIASED = "may be biased by missing values"


def complete_rows(schema: Schema, rows: Sample, fewest: int) -> Sample:
    """The rows that lack no value. They are all or none, if fewer than `fewest` people would differ."""
    is_complete = missing_cells(schema, rows).sum(1) == 0
    if rows[is_complete].people < fewest:
        return rows[:0]
    return rows if rows[~is_complete].people < fewest else rows[is_complete]


def with_missing_marked(
    schema: Schema, counts: RowCounts, terms: Sequence[Term]
) -> tuple[Term, ...]:
    """The `terms`, with a note on those that another column's missing values may bias."""
    lacking = set(_often_missing(schema, counts))
    return tuple(
        replace(term, note=term.note or BIASED)
        if term.is_fitted and lacking - {term.column}
        else term
        for term in terms
    )


def missing_notes(schema: Schema, counts: RowCounts, terms: Sequence[Term]) -> Iterator[Note]:
    if any(term.note == BIASED for term in terms):
        columns = listed((f"'{name}'" for name in _often_missing(schema, counts)), 20)
        text = (
            f"glm cannot adjust for {columns} in the rows that lack a value there, so its other "
            "coefficients may be biased. If you need the estimates and not just predictions, use "
            "unskew estimate, which can impute. --param cases=complete fits glm to the complete rows."
        )
        yield Note(text, NoteKind.DOUBT, "glm's missing values")


def _often_missing(schema: Schema, counts: RowCounts) -> list[str]:
    """The columns, the emptiest first, whose missing values could move an estimate noticeably.

    The bias grows with their share of the n rows, and a standard error shrinks with √n.
    """
    if counts.missing is None:
        return []
    by_count = sorted(zip(schema.features, counts.missing, strict=True), key=lambda pair: -pair[1])
    return [feature.name for feature, rows in by_count if 2 * rows >= math.sqrt(counts.train)]
