import math

from unskew.core.params import Params
from unskew.core.tree import record
from unskew.core.weights import Update, Weights
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.methods.anchored.routines import (
    LargeBatchMethod,
    check_miners_see_rows,
    mean_gradient,
    mine,
    work_rows,
)


@record(tag="methods.BvrState")
class BvrState:
    model: Weights
    cohort: list[int]
    rounds_left: int = 0  # in this stage
    previous: Params | None = None
    estimate: Params | None = None


class BvrLSgd(LargeBatchMethod):
    """In stages, a cohort keeps a gradient estimate current while one site at a time descends it."""

    paper = "Murata and Suzuki, 2021, arXiv:2102.03198"
    sum_only = False

    def check(self, fed: Federation) -> None:
        check_miners_see_rows(fed)

    def start(self, fed: Federation) -> BvrState:
        return BvrState(fed.initial, [])

    def round(self, state: BvrState, fed: Federation) -> BvrState:
        model, cohort, rounds_left = state.model, state.cohort, state.rounds_left
        if rounds_left:
            estimate = state.estimate + fed.mean(self.change, cohort, model, state.previous)
        else:  # a new stage, in whose first round the model has not moved yet
            cohort = fed.cohort()
            rounds_left = self.stage_length(cohort, fed)
            estimate = fed.mean(self.large_gradient, cohort, model).params
        picked = cohort[fed.rng("miner").integers(len(cohort))]
        move = fed.ask(self.descend, [picked], model, estimate)[picked]
        return BvrState(model + move, cohort, rounds_left - 1, model.params, estimate)

    def stage_length(self, cohort: list[int], fed: Federation) -> int:
        """⌈1 + B/(K·b)⌉, for the cohort's total B and K."""
        sizes, training = [fed.sizes[site] for site in cohort], fed.training
        large = sum(min(size, self.large_batch or size) for size in sizes)
        return math.ceil(1 + large / (sum(map(training.steps_for, sizes)) * training.batch_size))

    @task
    def change(self, site: Site, model: Weights, previous: Params) -> Work[Params]:
        return (yield from mean_gradient(site, model, work_rows(site), less=previous)).params

    @task
    def descend(self, site: Site, model: Weights, estimate: Params) -> Work[Update]:
        return (yield from mine(site, model, estimate))
