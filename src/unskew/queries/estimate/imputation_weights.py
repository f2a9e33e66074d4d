"""Which rows enter the sums of an imputation model, so that those show no one's values.

The analysis sums over all the rows, and an imputation model over those with a value. Where the
difference would be the sum of only a few people, each row gets a secret random weight.
"""

import numpy as np

from unskew.learners.census import SiteRows
from unskew.learners.rare import is_rare
from unskew.queries.estimate.imputation_counts import people_in
from unskew.queries.estimate.imputation_gaps import Gaps
from unskew.queries.estimate.imputation_plan import Target

LARGEST_WEIGHT = 1.5  # uniform weights up to it have equal sums and sums of squares


def people_needed(predictors: int) -> int:
    """Return the fewest people whose sums hide their rows, in a regression with an intercept."""
    return SiteRows.PEOPLE_PER_COEFFICIENT * (predictors + 1)


def safe_weights(gaps: Gaps, target: Target, usable: np.ndarray) -> np.ndarray:
    """Return the weight of each unit of a variable. One that is not `usable` has 0."""
    is_used, is_blurred = usable.copy(), target.is_blurred
    for place in target.without:
        is_used[gaps.units[target.place].of_row[gaps.lacking[place]]] = False
    if not gaps.plan.is_masked and gaps.plan.min_cell > 1:
        is_blurred = _leave_out_small_cells(gaps, target, is_used)
    if not is_blurred:
        return 1.0 * is_used
    return is_used * gaps.stream("blur", target.place).uniform(0, LARGEST_WEIGHT, len(is_used))


def _leave_out_small_cells(gaps: Gaps, target: Target, is_used: np.ndarray) -> bool:
    """Unmark the units in a site's own cells of a few people. Tell whether the rest need blurring."""
    of_row, people, min_cell = (
        gaps.units[target.place].of_row,
        gaps.frame.people,
        gaps.plan.min_cell,
    )
    blocks = [tuple(place for place, _ in predictor) for predictor in target.predictors]
    blocks = list(dict.fromkeys([(target.place,), *blocks]))
    lacking = np.array([*gaps.lacking.values()])
    while True:
        rows = is_used[of_row]
        cells = gaps.layout.cells_of([np.where(rows, own, np.nan) for own in gaps.inputs], blocks)
        cells = np.concatenate([cells, lacking & rows])
        if not (rare := is_rare(people_in(cells, people), min_cell)).any():
            break
        is_used[of_row[cells[rare].any(0)]] = False
    needed = max(min_cell, people_needed(len(target.predictors)))
    if gaps.people_in(target, is_used) < needed:
        is_used[:] = False
    left_out = people_in(gaps.layout.cells_of(gaps.inputs, blocks) & ~rows, people)
    is_few = is_rare(gaps.people_in(target, ~is_used), needed)
    return bool(is_few or is_rare(left_out, min_cell).any())
