"""The small-cell rule of a site whose sums for a regression leave it without masks."""

from collections.abc import Iterator

import numpy as np

from unskew.core.errors import Refusal
from unskew.data.formulas.design import Design
from unskew.learners.census import SiteRows
from unskew.learners.rare import is_rare
from unskew.privacy.cells import count_people
from unskew.queries.estimate.headcounts import Headcounts, headcounts_of
from unskew.queries.estimate.leverage import cross_products, dominated_columns, whitening_of
from unskew.queries.selection import MASKS_NEEDED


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
    part = next(
        _rare_parts(design, headcounts_of(design, outcome, people, min_cell), min_cell), None
    )
    if part is None and np.isfinite(design.x).all():
        whitening = whitening_of(cross_products(design.x, within_site=True))
        marked = dominated_columns(design.x, people, whitening, within_site=True)
        part = f"the term {design.names[marked.argmax()]}" if marked.any() else None
    if part is not None:
        raise sets_apart_few(part, min_cell)


def sets_apart_few(part: str, min_cell: int) -> Refusal:
    return Refusal(
        f"There {part} sets apart fewer than {min_cell} people, whose rows its unmasked sums would "
        f"show. Change the formula, merge levels with --recode, or {MASKS_NEEDED}"
    )


def _rare_parts(design: Design, counts: Headcounts, min_cell: int) -> Iterator[str]:
    for text, people in (counts.levels | counts.cells | counts.conditions).items():
        if is_rare(people, min_cell).any():
            yield f"the term {text}"
    names = [*(f"the term {name}" for name in design.names), "the outcome", "the offset"]
    yield from (names[place] for place in np.flatnonzero(is_rare(counts.columns, min_cell).any(1)))
    for i, j in np.argwhere(is_rare(counts.unequal, min_cell) | is_rare(counts.equal, min_cell)):
        yield f"the difference between {design.names[i]} and {design.names[j]}"
