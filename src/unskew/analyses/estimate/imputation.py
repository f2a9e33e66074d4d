"""Multiple imputation by chained equations, on regressions that the sites sum.

One exchange counts. Each later one sums the regressions of all the incomplete variables, in all the
imputations. The coordinator draws their parameters, and the sites draw the values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from unskew.analyses.consortium import Consortium
from unskew.analyses.estimate.imputation_cycles import Cycles
from unskew.analyses.estimate.imputation_notes import methods_of, notes_on
from unskew.analyses.estimate.imputation_planning import Planner
from unskew.analyses.estimate.imputation_pooling import pool_fits, pool_site_estimates
from unskew.queries.estimate.imputation import Imputation
from unskew.queries.estimate.imputation_chain import History
from unskew.queries.estimate.imputation_counts import CountMissing
from unskew.queries.estimate.imputation_inputs import Layout
from unskew.queries.estimate.model import Model

__all__ = ["Imputed", "imputed_models", "pool_fits", "pool_site_estimates"]

NOTHING_MISSING = "No value is missing in the formula's columns, so nothing was imputed."


@dataclass(frozen=True)
class Imputed:
    """The models to fit and pool. There is only one if the completed data sets would not differ."""

    models: Sequence[Model]
    methods: Sequence[str]
    notes: Sequence[str]


def imputed_models(consortium: Consortium, model: Model, imputations: int, seed: int) -> Imputed:
    """Draw the parameters from which the sites make `imputations` completed data sets."""
    rules, layout = consortium.rules, Layout.of(model)
    counts = consortium.ask(CountMissing(model, max(rules.min_cell, 1)))
    planner = Planner(layout, counts, rules.min_cell, rules.masks)
    plan = planner.plan(seed)
    if not (plan.imputed or plan.copied):
        return Imputed([model], [], [NOTHING_MISSING])
    histories: list[History] = [()]
    if plan.imputed:
        histories = Cycles(consortium, planner, plan).histories(imputations)
    models = [
        replace(model, imputation=Imputation(plan, number, history))
        for number, history in enumerate(histories)
    ]
    methods = list(methods_of(plan, layout, histories))
    return Imputed(models, methods, list(notes_on(plan, layout, counts)))
