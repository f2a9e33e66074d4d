"""The exchanges of an imputation, in which the coordinator draws the parameters of each cycle.

Each exchange takes one Newton step in every regression of every imputation, from where the last one
ended. A cycle shrinks the error of the values before it by about the share that is missing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.estimate.imputation_planning import WITHOUT_IT, Planner
from unskew.analyses.estimate.imputation_posterior import AnalysisPosterior, Posterior
from unskew.core.errors import InputError, listed
from unskew.core.streams import stream
from unskew.queries.estimate.imputation import Chain, ChainSums, ImputationStep
from unskew.queries.estimate.imputation_chain import Cycle, History
from unskew.queries.estimate.imputation_plan import Plan, Target

FEWEST_CYCLES, MOST_CYCLES, MOST_STEPS = 4, 12, 25
FORGOTTEN = 0.02  # the share of the starting values' error that the cycles may leave
LEAST_FREEDOM = 3


@dataclass(frozen=True)
class Step:
    """What one exchange tells about one imputation's regressions, and perhaps about the analysis."""

    regressions: Sequence[Posterior]
    analysis: AnalysisPosterior | None


@dataclass(frozen=True)
class Cycles:
    """Draws the histories of a plan's imputations."""

    consortium: Consortium
    planner: Planner
    plan: Plan

    def histories(self, imputations: int) -> list[History]:
        run = self._one_regression if len(self.plan.imputed) == 1 else self._chained_equations
        histories = run(imputations)
        return self._made_compatible(histories) if self.plan.compatible else histories

    def _one_regression(self, imputations: int) -> list[History]:
        """Fit the regression of the only incomplete variable, which all the imputations share."""
        (target,), steps = self.plan.imputed, None
        for taken in range(MOST_STEPS):
            (step,) = steps = self._exchange([()], steps)
            # A linear regression takes one step, and the spread of its intercepts one more.
            is_linear_done = taken or not self._needs_other_sites(target)
            if step.regressions[0].has_settled if target.levels else is_linear_done:
                return [self._extended((), step, number) for number in range(imputations)]
        raise self._unsettled()

    def _chained_equations(self, imputations: int) -> list[History]:
        histories: list[History] = [()] * imputations
        cycles, steps = self._cycles, None
        always_damped = np.full((imputations, len(self.plan.imputed)), True)
        for cycle in range(MOST_STEPS):
            steps = self._exchange(histories, steps)
            histories = list(map(self._extended, histories, steps, range(imputations)))
            # Soon after its first full step, a regression only follows the changing values.
            always_damped &= [[own.is_damped for own in step.regressions] for step in steps]
            if always_damped.any():
                cycles = max(cycles, cycle + 3)
            if cycle + 1 >= cycles:
                return histories
        raise self._unsettled()

    def _made_compatible(self, histories: list[History]) -> list[History]:
        """Go on from these imputations, with cycles that draw under the analysis model."""
        steps, cycles = self._exchange(histories, None, compatible=True), 0
        for _ in range(MOST_STEPS):
            steps = self._exchange(histories, steps, compatible=True)
            if cycles or not any(own.is_damped for step in steps for own in step.regressions):
                histories = list(map(self._extended, histories, steps, range(len(steps))))
                cycles += 1
            if cycles == self._cycles:
                return histories
        raise self._unsettled()

    @property
    def _cycles(self) -> int:
        counts = self.planner.counts
        share = max(counts.columns[t.place].rows_lacking for t in self.plan.imputed) / counts.rows
        needed = 1 + math.ceil(math.log(FORGOTTEN) / math.log(min(share, 0.99)))
        return min(max(needed, FEWEST_CYCLES), MOST_CYCLES)

    def _exchange(
        self, histories: Sequence[History], before: Sequence[Step] | None, compatible: bool = False
    ) -> list[Step]:
        """Take a Newton step in each imputation, from the one `before` or else from zero."""
        targets = self.plan.targets(compatible)
        chains = [Chain(own, tuple(np.zeros(t.shape) for t in targets)) for own in histories]
        for number, step in enumerate(before or ()):
            slopes = tuple(own.slopes for own in step.regressions)
            beta = None if step.analysis is None else step.analysis.beta
            chains[number] = Chain(histories[number], slopes, beta)
        totals = self.consortium.ask(ImputationStep(self.plan, tuple(chains), compatible))
        return [self._step(targets, *own) for own in zip(chains, totals, strict=True)]

    def _step(self, targets: Sequence[Target], chain: Chain, sums: ChainSums) -> Step:
        regressions = []
        for target, own, start in zip(targets, sums.regressions, chain.slopes, strict=True):
            if own.rows - own.sites - len(target.predictors) < LEAST_FREEDOM:
                raise InputError(
                    f"The sites have too few values of {self._name(target)}, each by itself, to "
                    f"impute it from {len(target.predictors)} predictors. {WITHOUT_IT}"
                )
            indicators = self.planner.are_indicators(target)
            regressions.append(Posterior.of(own, start, indicators, is_linear=not target.levels))
            if regressions[-1].is_exact:
                raise InputError(
                    f"Wherever {self._name(target)} was observed it follows exactly from the other "
                    "columns, so it is collinear with them. Leave one of them out of the formula."
                )
        if sums.analysis is None:
            return Step(regressions, None)
        if sums.analysis.quadratic.overflows:
            raise self._unsettled()
        return Step(regressions, AnalysisPosterior.of(sums.analysis, chain.beta))

    def _extended(self, history: History, step: Step, number: int) -> History:
        """Draw the parameters of one more cycle."""
        plan, rng = self.plan, stream(self.plan.seed, "imputation parameters", number, len(history))
        analysis = None if step.analysis is None else step.analysis.draw(plan.model.family, rng)
        draws = (
            posterior.draw(
                rng,
                between_sites=self._needs_other_sites(target),
                is_pooled=plan.model.site_effect == "none",
            )
            for target, posterior in zip(
                plan.targets(analysis is not None), step.regressions, strict=True
            )
        )
        return *history, Cycle(tuple(draws), analysis)

    def _needs_other_sites(self, target: Target) -> bool:
        """Tell whether some site's own rows may not be enough for its intercept."""
        return bool(target.levels or self.planner.counts.columns[target.place].sparse_rows)

    def _name(self, target: Target) -> str:
        return self.planner.layout.variables[target.place].name

    def _unsettled(self) -> InputError:
        return InputError(
            f"The regressions that impute {listed(map(self._name, self.plan.imputed))} did not "
            "settle. Leave out a column that follows from the others, correct any huge value, or "
            "leave out --impute."
        )
