"""Multiple imputation by chained equations, on regressions that the sites sum.

One exchange counts. Each later one sums the regressions of all the incomplete variables, in all the
imputations. The coordinator draws their parameters, and the sites draw the values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.estimate.imputation_planning import WITHOUT_IT, Planner
from unskew.analyses.estimate.imputation_pooling import pool_fits, pool_site_estimates
from unskew.analyses.estimate.imputation_posterior import Posterior
from unskew.core.errors import InputError, listed
from unskew.core.streams import stream
from unskew.queries.estimate.imputation import Imputation, ImputationStep
from unskew.queries.estimate.imputation_chain import History
from unskew.queries.estimate.imputation_counts import CountMissing
from unskew.queries.estimate.imputation_inputs import Layout
from unskew.queries.estimate.imputation_plan import Plan, Target
from unskew.queries.estimate.imputation_regression import Draw, RegressionSums
from unskew.queries.estimate.model import Model

__all__ = ["Imputed", "imputed_models", "pool_fits", "pool_site_estimates"]

FEWEST_CYCLES, USUAL_CYCLES, MOST_STEPS = 4, 12, 25
FORGOTTEN = 0.02  # the share of the starting values' error that the cycles may leave
LEAST_FREEDOM = 3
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
    notes = list(planner.notes(plan))
    if not plan.imputed:
        methods = "A few missing values were replaced by those of similar people at the same site."
        return Imputed([replace(model, imputation=Imputation(plan, 0, ()))], [methods], notes)
    run = _one_regression if len(plan.imputed) == 1 else _chained_equations
    histories = run(_Regressions(consortium, planner, plan), imputations)
    models = [
        replace(model, imputation=Imputation(plan, number, history))
        for number, history in enumerate(histories)
    ]
    return Imputed(models, _methods(layout, plan, histories), notes)


@dataclass(frozen=True)
class _Regressions:
    """The regressions of a plan's imputed variables, at the coordinator."""

    consortium: Consortium
    planner: Planner
    plan: Plan

    def step(
        self, histories: Sequence[History], before: Sequence[Sequence[Posterior]] | None
    ) -> list[list[Posterior]]:
        """Take a Newton step in each imputation's regressions, from the last. It is one exchange."""
        targets = self.plan.imputed
        slopes = (tuple(np.zeros(target.shape) for target in targets),) * len(histories)
        if before is not None:
            slopes = tuple(tuple(posterior.slopes for posterior in own) for own in before)
        totals = self.consortium.ask(ImputationStep(self.plan, tuple(histories), slopes))
        return [
            list(map(self._posterior, targets, sums, starts))
            for sums, starts in zip(totals, slopes, strict=True)
        ]

    def draws(self, posteriors: Sequence[Posterior], number: int, cycle: int) -> tuple[Draw, ...]:
        rng = stream(self.plan.seed, "imputation parameters", number, cycle)
        is_pooled = self.plan.model.site_effect == "none"
        return tuple(
            posterior.draw(rng, between_sites=self.needs_other_sites(target), is_pooled=is_pooled)
            for target, posterior in zip(self.plan.imputed, posteriors, strict=True)
        )

    def needs_other_sites(self, target: Target) -> bool:
        """Tell whether some site's own rows may not be enough for its intercept."""
        return bool(target.levels or self.planner.counts.columns[target.place].sparse_sites)

    def name_of(self, target: Target) -> str:
        return self.planner.layout.variables[target.place].name

    def unsettled(self) -> InputError:
        return InputError(
            f"The regressions that impute {listed(map(self.name_of, self.plan.imputed))} did not "
            f"settle in {MOST_STEPS} steps. Leave out a column that follows from the others, correct "
            "any huge value, or leave out --impute."
        )

    def _posterior(self, target: Target, sums: RegressionSums, start: np.ndarray) -> Posterior:
        if sums.rows - sums.sites - len(target.predictors) < LEAST_FREEDOM:
            raise InputError(
                f"The sites have too few values of {self.name_of(target)}, each by itself, to impute "
                f"it from {len(target.predictors)} predictors. Use fewer terms. Or: {WITHOUT_IT}"
            )
        are_indicators = self.planner.are_indicators(target)
        return Posterior.of(sums, start, are_indicators, is_linear=not target.levels)


def _one_regression(regressions: _Regressions, imputations: int) -> list[History]:
    """Fit the regression of the only incomplete variable, which all the imputations share."""
    (target,), posteriors = regressions.plan.imputed, None
    for step in range(MOST_STEPS):
        (fitted,) = posteriors = regressions.step([()], posteriors)
        # A linear regression takes one step, and the spread of its intercepts one more.
        is_linear_done = step or not regressions.needs_other_sites(target)
        if fitted[0].has_settled if target.levels else is_linear_done:
            return [(regressions.draws(fitted, number, 0),) for number in range(imputations)]
    raise regressions.unsettled()


def _chained_equations(regressions: _Regressions, imputations: int) -> list[History]:
    """Cycle between the regressions, with one Newton step each, and new draws of the values.

    A cycle shrinks what the starting values got wrong by about the share of missing values.
    """
    counts, targets = regressions.planner.counts, regressions.plan.imputed
    share = max(counts.columns[target.place].rows_lacking for target in targets) / counts.rows
    needed = 1 + math.ceil(math.log(FORGOTTEN) / math.log(min(share, 0.99)))
    cycles = min(max(needed, FEWEST_CYCLES), USUAL_CYCLES)
    histories: list[History] = [()] * imputations
    posteriors, always_damped = None, np.full((imputations, len(targets)), True)
    for cycle in range(MOST_STEPS):
        posteriors = regressions.step(histories, posteriors)
        histories = [
            (*history, regressions.draws(posteriors[number], number, cycle))
            for number, history in enumerate(histories)
        ]
        # A regression that has taken one full step is near enough to follow the changing values.
        always_damped &= [[posterior.is_damped for posterior in own] for own in posteriors]
        if always_damped.any():
            cycles = max(cycles, cycle + 3)
        if cycle + 1 >= cycles:
            return histories
    raise regressions.unsettled()


def _methods(layout: Layout, plan: Plan, histories: Sequence[History]) -> list[str]:
    """Describe the imputation for a paper."""
    by_kind: dict[str, list[str]] = {}
    for target in plan.imputed:
        kind = {0: "linear", 2: "logistic"}.get(len(target.levels), "multinomial logistic")
        scale = {"log": " (on the log scale)", "sqrt": " (on the square-root scale)"}
        words = layout.variables[target.place].name + scale.get(
            plan.scales[target.place].function, ""
        )
        by_kind.setdefault(kind, []).append(words)
    regressions = "; ".join(f"{kind} regression for {', '.join(by_kind[kind])}" for kind in by_kind)
    cycles = f" by chained equations with {len(histories[0])} cycles" if plan.imputed[1:] else ""
    outcome = "the outcome"
    if plan.model.family == "cox":
        outcome = "the event and the site's Nelson-Aalen cumulative hazard"
    return [
        f"Missing values were imputed {len(histories)} times{cycles}, assuming that they were "
        f"missing at random ({regressions}).",
        f"The predictors were the model's other variables and {outcome}. Each site had its own "
        "intercept, which was drawn from the distribution between sites where it had few values or "
        "none.",
    ]
