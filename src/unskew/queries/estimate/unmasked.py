"""The small-cell rule of a site whose sums for a regression leave it without masks."""

from collections.abc import Iterator, Sequence

import numpy as np

from unskew.core.errors import Refusal
from unskew.data.formulas.design import INTERCEPT, Design
from unskew.learners.census import SiteRows
from unskew.learners.rare import is_rare
from unskew.privacy.cells import count_people
from unskew.queries.estimate.headcounts import Headcounts, headcounts_of
from unskew.queries.estimate.leverage import cross_products, dominated_columns, whitening_of
from unskew.queries.selection import MASKS_NEEDED

MOST_NAMED = 4


def check_unmasked(
    design: Design, outcome: np.ndarray, people: np.ndarray | None, min_cell: int
) -> None:
    """Refuse a model whose sums over this site's rows alone could show a few people's values."""
    size = count_people(people, np.ones(len(outcome), bool))
    if min_cell < 2 or not size:
        return
    if size < max(min_cell, SiteRows.PEOPLE_PER_COEFFICIENT * len(design.names)):
        raise Refusal(
            f"It has fewer than {SiteRows.PEOPLE_PER_COEFFICIENT} people for each coefficient, so its "
            f"unmasked sums could show their rows. Use fewer terms, or {MASKS_NEEDED}"
        )
    parts = list(_parts(design, headcounts_of(design, outcome, people, min_cell), min_cell))
    if any(is_rare(counts, min_cell).any() for _, counts in parts):
        # Those with nobody are named too, or the message would tell which values somebody has.
        raise sets_apart_few([part for part, counts in parts if counts.min() < min_cell], min_cell)
    if np.isfinite(design.x).all():
        whitening = whitening_of(cross_products(design.x, within_site=True))
        marked = dominated_columns(design.x, people, whitening, within_site=True)
        if marked.any():
            raise sets_apart_few([f"the term {design.names[marked.argmax()]}"], min_cell)


def sets_apart_few(parts: Sequence[str], min_cell: int) -> Refusal:
    part = " or ".join(
        [*parts[:MOST_NAMED], *(["another term"] if len(parts) > MOST_NAMED else [])]
    )
    return Refusal(
        f"There {part} sets apart fewer than {min_cell} people, whose rows its unmasked sums would "
        f"show. Change the formula, merge levels with --recode, or {MASKS_NEEDED}"
    )


def _parts(design: Design, counts: Headcounts, min_cell: int) -> Iterator[tuple[str, np.ndarray]]:
    """Name each part of a model that could set a few people apart, with its counts of people."""
    crossed = counts.levels | counts.cells | counts.conditions
    yield from ((f"the term {text}", people) for text, people in crossed.items())
    *columns, outcome, offset = counts.columns
    for term, places in design.terms.items():
        if term != INTERCEPT and not (term in crossed and design.is_categorical(term)):
            yield from ((f"the term {design.names[place]}", columns[place]) for place in places)
    yield "the outcome", outcome
    if design.offset.any():
        yield "the offset", offset
    pairs = np.stack([counts.unequal, counts.equal], -1)
    for i, j in np.argwhere(np.triu(pairs.min(-1) < min_cell)):
        yield f"the difference between {design.names[i]} and {design.names[j]}", pairs[i, j]
