"""The first query of a regression: are its values valid, and are enough people behind each term?"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unskew.core.tree import Tree, record
from unskew.data.formulas.formula import parse_formula
from unskew.data.names import matching
from unskew.data.splits.holdout import SiteSplit
from unskew.learners.rare import is_rare
from unskew.outcomes.cox import EVENT
from unskew.privacy.cells import Pooled, count_people
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.estimate.headcounts import UNUSUAL, Headcounts, headcounts_of, people_apart
from unskew.queries.estimate.model import Model, ModelRows, model_frame, model_rows
from unskew.queries.estimate.unmasked import sets_apart_few
from unskew.queries.forms import check_shapes

CENTRED_ROWS = 2000
OFFSET_UNIT = 2.0**-10


@record
class TermCensus:
    """Summed over the sites.

    Attributes:
        people: Whom each part of the model sets apart.
        unusual: By numeric column that the formula reads, the people whose value is not the usual
            one at their site. A rare column could hide in a sum, as in `I(age + rare)`.
        not_finite: The sites at which the formula gives an infinite or undefined value.
        often_not_finite: For each column, then the outcome and the offset: those at which it does
            so for enough people.
        outcome_faults: The sites with an outcome that is not 0 or 1, is negative, and is not whole.
        events: The rows with the event, at sites whose outcome is 0 or 1.
        middles: For each column, the middle of its values times the rows behind that.
        rows: Those rows.
        offsets: How many rows have an offset, and its sum in units of `OFFSET_UNIT`. They are whole
            numbers, since only those are scrambled at a site with a few people.
    """

    people: Headcounts
    unusual: dict[str, int]
    not_finite: int
    often_not_finite: np.ndarray
    outcome_faults: np.ndarray
    events: int
    middles: np.ndarray
    rows: int
    offsets: np.ndarray


TERM_COUNTS = Release(
    "term counts",
    "For a regression: whether enough people are behind each term, whether its values are valid, "
    "a rough middle of each term and of any offset, and the number of events",
    Pooled,
    TermCensus,
    summed=True,
)


@record
class CountTerms(RowsQuery[TermCensus]):
    """Count up to `enough` people behind each part of a model. Its rows may lack values."""

    model: Model
    enough: int

    releases = (TERM_COUNTS,)

    def compute(self, site: SiteSplit) -> Computed:
        rows, frame = model_rows(site, self.model), model_frame(site, self.model)
        outcome = rows.y[:, EVENT] if self.model.family == "cox" else rows.y
        is_complete = ~np.any([np.isnan(values) for values in frame.columns.values()], 0)
        parts = rows.design.x, outcome[:, None], rows.offset[:, None]
        not_finite = np.concatenate([_not_finite(part, is_complete, rows.people) for part in parts])
        offsets = rows.offset[np.isfinite(rows.offset)]
        offset_sum = np.nan_to_num(offsets.sum() / OFFSET_UNIT).clip(-(2**40), 2**40)
        faults = [((outcome != 0) & (outcome != 1)).any(), (outcome < 0).any()]
        faults.append((np.floor(outcome) != outcome).any())
        middles, weight = _middles(rows, self.enough)
        census = TermCensus(
            people=headcounts_of(rows.design, outcome, rows.people, self.enough),
            unusual={
                name: people_apart(frame.columns[name], frame.people, self.enough)[UNUSUAL]
                for name in _numbers_read(self.model)
            },
            not_finite=int(not_finite.any()),
            often_not_finite=(not_finite >= self.enough).astype(np.int64),
            outcome_faults=np.array(faults, np.int64),
            events=0 if faults[0] else int(outcome.sum()),
            middles=weight * middles,
            rows=weight,
            offsets=np.array([len(offsets), round(offset_sum)], np.int64),
        )

        def alone(min_cell: int) -> TermCensus:
            rows.check_alone(min_cell)
            for name in _numbers_read(self.model):
                apart = people_apart(frame.columns[name], frame.people, max(min_cell, 1))
                if is_rare(apart[UNUSUAL], min_cell):
                    raise sets_apart_few([f"the column {name}"], min_cell)
            has_enough = count_people(rows.people, np.ones(len(outcome), bool)) >= 3 * min_cell
            return census if has_enough else replace(census, middles=0 * middles, rows=0)

        return {TERM_COUNTS: Pooled(census, alone)}

    def combine(self, answers: Answers) -> TermCensus:
        return answers.total(TERM_COUNTS)

    def check(self, released: Mapping[str, Tree]) -> None:
        if (census := released.get(TERM_COUNTS.name)) is None:
            return
        design = self.model.outline()
        expected = (
            headcounts_of(design, design.outcome, None, self.enough),
            np.zeros(len(design.names)),
            np.zeros(len(design.names) + 2),
            np.zeros(2),
        )
        sent = census.people, census.middles, census.often_not_finite, census.offsets
        check_shapes(sent, expected, "counts")


def _numbers_read(model: Model) -> list[str]:
    """Name the columns of numbers in a formula, other than those that it uses as categories."""
    variables = {v.name: v for v in model.selection.variables if not v.levels}
    written = parse_formula(model.formula).columns
    return list({name: None for text in written for name in matching(text, list(variables))})


def _not_finite(
    values: np.ndarray, is_complete: np.ndarray, people: np.ndarray | None
) -> np.ndarray:
    """Count by column the people with an infinite value, or an undefined one in a complete row."""
    with np.errstate(all="ignore"):
        if np.isfinite(values.sum()):
            return np.zeros(values.shape[1], np.int64)
    is_faulty = np.isinf(values) | (np.isnan(values) & is_complete[:, None])
    return np.array([count_people(people, rows) for rows in is_faulty.T])


def _middles(rows: ModelRows, trimmed: int) -> tuple[np.ndarray, int]:
    """Return each column's mean in a sample, less its extremes, and the size of that sample."""
    sample = rows.design.x[:: len(rows.x) // CENTRED_ROWS + 1]
    sample = np.sort(sample[np.isfinite(sample).all(1)], 0)
    cut = max(len(sample) // 10, trimmed)
    if len(sample) < 3 * cut or count_people(rows.people, np.ones(len(rows.x), bool)) < trimmed:
        return np.zeros(sample.shape[1]), 0
    return sample[cut:-cut].mean(0), len(sample)
