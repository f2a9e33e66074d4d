"""The query for a table's bounded sums, with the noise that makes them differentially private."""

from collections.abc import Mapping

import numpy as np

from unskew.core.errors import Refusal
from unskew.core.tree import Tree, record
from unskew.data.schema.bounded import BoundedColumns, bounded_sums
from unskew.data.splits.holdout import SiteSplit
from unskew.data.splits.holdout_options import Holdout
from unskew.privacy.accountant import Mechanism, calibrated
from unskew.privacy.cells import Noised
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery

# Later runs hold out other rows under each seed, and all of them share these statistics.
ALL_ROWS = Holdout(test_fraction=0, by_coins=True)
NOISY_SUMS = Release(
    "noisy sums",
    "With noise: counts of classes and categories, and each number's count, sum and sum of squares",
    Noised,
    np.ndarray,
    summed=True,
)


@record
class NoisyStatistics(RowsQuery[np.ndarray]):
    """`name` is that of the folder in which a real site keeps what it sent."""

    columns: BoundedColumns
    epsilon: float
    delta: float
    name: str = ""

    releases = (NOISY_SUMS,)

    @property
    def mechanism(self) -> Mechanism:
        return calibrated(self.epsilon, self.delta, 1.0, 1)

    @property
    def deviation(self) -> float:
        """The standard deviation of the noise on each of one site's sums."""
        return self.mechanism.noise_multiplier * self.columns.sensitivity

    def compute(self, site: SiteSplit) -> Computed:
        has_budget = 0 < self.epsilon <= 1e6 and self.delta > 0
        if site.dataset.form != "table" or not (self.columns.all and has_budget):
            raise Refusal(
                "It was asked for noisy statistics without a table's columns, an ε or a δ."
            )
        sums = bounded_sums(self.columns, site.dataset, site.train)
        return {NOISY_SUMS: Noised(sums, self.deviation)}

    def combine(self, answers: Answers) -> np.ndarray:
        return answers.total(NOISY_SUMS)

    def check(self, released: Mapping[str, Tree]) -> None:
        sums = released.get(NOISY_SUMS.name)
        if sums is not None and (sums.dtype, sums.shape) != (float, (sum(self.columns.widths),)):
            raise ValueError("statistics of the wrong shape")
