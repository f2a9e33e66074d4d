"""The query for whether a site has values beyond the levels that any site could name."""

from collections.abc import Mapping

import numpy as np

from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.data.variables import Variable
from unskew.privacy.cells import Pooled
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.forms import check_shapes
from unskew.queries.selection import Selection, selected

OTHER_VALUES = Release(
    "other values",
    "Whether a column has any value that no site could name",
    Pooled,
    np.ndarray,
    summed=True,
)


@record
class OtherValues(RowsQuery[np.ndarray]):
    """Count, for each of the `variables`, the sites at which a row has its level `other`."""

    variables: tuple[Variable, ...]

    releases = (OTHER_VALUES,)

    def compute(self, site: SiteSplit) -> Computed:
        frame = selected(site, Selection(self.variables))
        has_some = [(frame.codes(v.name) == len(v.levels) - 1).any() for v in self.variables]
        flags = np.array(has_some, np.int64)
        # No threshold applies: the site has already told whether it has values that it cannot name.
        return {OTHER_VALUES: Pooled(flags, lambda min_cell: flags)}

    def combine(self, answers: Answers) -> np.ndarray:
        return answers.total(OTHER_VALUES)

    def check(self, released: Mapping[str, Tree]) -> None:
        if OTHER_VALUES.name in released:
            check_shapes(released[OTHER_VALUES.name], np.zeros(len(self.variables)), "flags")
