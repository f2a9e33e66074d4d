"""What the sites are told about an imputation, before any parameter is drawn."""

import numpy as np

from unskew.core.tree import record
from unskew.queries.estimate.imputation_scales import Scale
from unskew.queries.estimate.model import Model

NUMBER = -1  # in place of a level, in a predictor
Predictor = tuple[tuple[int, int], ...]  # a product: each input's place, and one of its levels


@record
class Target:
    """A variable with missing values.

    Attributes:
        place: Among the layout's variables.
        levels: The places of the levels that someone has, or (0, 1) for a number with only those
            values. Any other number has none.
        usual: What a site without values of its own starts from: a level's place, or a number.
        by_group: Whether it is constant within each group, and so imputed once for the group.
        predictors: Of its regression.
        log_odds: Of each of the `levels` against the first, over all the sites. None for a number.
        without: The variables whose few missing values keep a row out of its regression.
        is_blurred: Whether its regression weights the rows by secret random numbers. Otherwise its
            sums, taken from those over all the rows, would leave those of a few people.
    """

    place: int
    levels: tuple[int, ...]
    usual: float
    by_group: bool
    predictors: tuple[Predictor, ...] = ()
    log_odds: np.ndarray | None = None
    without: tuple[int, ...] = ()
    is_blurred: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """Of its regression's slopes: the equations, and the predictors."""
        return max(len(self.levels) - 1, 1), len(self.predictors)


@record
class Plan:
    """How a model's missing values are filled.

    Attributes:
        model: The analysis, without an imputation.
        seed: The user's.
        scales: For each of the layout's variables.
        imputed: The variables that get regressions, in the order in which they are drawn.
        compatible: Where those regressions cannot agree with the analysis, the same variables'
            regressions without the outcome, on all the rows, for cycles under the analysis model.
        copied: Those that only a few people lack. Imputations that differed in those people alone
            would show their rows, so each gets a similar person's value, the same in all of them.
        min_cell: The small-cell rule's threshold.
        is_masked: Whether it counts people over all the sites. If not, each site also copies values
            where only a few of its own people lack them.
    """

    model: Model
    seed: int
    scales: tuple[Scale, ...]
    imputed: tuple[Target, ...]
    compatible: tuple[Target, ...]
    copied: tuple[Target, ...]
    min_cell: int
    is_masked: bool

    def targets(self, compatible: bool) -> tuple[Target, ...]:
        return self.compatible if compatible else self.imputed
