import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, field_validator, model_validator

from unskew.core.params import Params
from unskew.core.tree import record
from unskew.core.weights import Update, Weights
from unskew.federation.aggregators.plain import average
from unskew.federation.engine import Each
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.methods.anchored.routines import (
    PLAIN_STEPS,
    LargeBatchMethod,
    check_miners_see_rows,
    mean_gradient,
    mine,
)


@record(tag="methods.FedAmdState")
class FedAmdState:
    """`estimate` is the weighted sum of all the cached gradients: a running sum, so in doubles."""

    model: Weights
    estimate: np.ndarray


class FedAMD(LargeBatchMethod):
    """Anchors refresh a shared gradient estimate; miners descend it, correcting as they go."""

    paper = "Wu, Guo, Qu, He, Liu and Gao, 2023, arXiv:2206.05891"
    fixed = PLAIN_STEPS  # unlike its baselines, it can weight the sites by their rows
    tolerates_absence = True
    sum_only = False

    tau: Annotated[int | None, Tuned(3, 5)] = Field(None, ge=2)
    """The sequential schedule: every tau-th round is all anchors. The default, at 2."""
    p: float | None = None
    """The constant schedule: each sampled site's chance of being an anchor."""
    formula: Literal["a", "b", "c"] | None = None
    """The constant schedule, with p from one of the authors' three formulas."""
    server_lr: PositiveFloat = 1.0
    """The server's step along the miners' mean move."""

    @model_validator(mode="before")
    @classmethod
    def _one_schedule(cls, given: dict[str, Any]) -> dict[str, Any]:
        chosen = [key for key in ("tau", "p", "formula") if given.get(key) is not None]
        if len(chosen) > 1:
            raise ValueError(f"fedamd's {' and '.join(chosen)} are different schedules. Keep one.")
        return given if chosen else {**given, "tau": 2}

    @field_validator("p")
    @classmethod
    def _is_a_chance(cls, p: float | None) -> float | None:
        if p is not None and not 0 < p < 1:
            raise ValueError("give a chance above 0 and below 1, or use tau for a period")
        return p

    def check(self, fed: Federation) -> None:
        check_miners_see_rows(fed)

    def start(self, fed: Federation) -> FedAmdState:
        gradients = fed.ask(self.visit, fed.sites, fed.initial, None)
        nothing = np.zeros(fed.initial.params.layout.size)
        return FedAmdState(fed.initial, _refreshed(nothing, gradients, fed.sites, fed))

    def round(self, state: FedAmdState, fed: Federation) -> FedAmdState:
        model, cohort = state.model, fed.cohort()
        estimate = model.params.like(torch.from_numpy(state.estimate).to(model.params.flat))
        estimates = dict.fromkeys(set(cohort) - set(self.anchors(cohort, fed)), estimate)
        replies = fed.ask(self.visit, cohort, model, Each(estimates.get))
        miners = [site for site in replies if site in estimates]
        anchors = [site for site in replies if site not in estimates]
        if miners:
            move = average(replies, dict.fromkeys(miners, 1))
            model += move.with_params(self.server_lr * move.params)
        return FedAmdState(model, _refreshed(state.estimate, replies, anchors, fed))

    @task
    def visit(self, site: Site, model: Weights, estimate: Params | None) -> Work[Update | Params]:
        """A miner is sent the estimate and returns its move. An anchor returns its cache's change."""
        if estimate is not None:
            return (yield from mine(site, model, estimate))
        gradient = (yield from mean_gradient(site, model, self.large_batch)).params
        change = gradient - site.state.get("cached", 0)
        site.state["cached"] = gradient
        return change

    def anchors(self, cohort: list[int], fed: Federation) -> list[int]:
        if self.tau is not None:
            return cohort if fed.round % self.tau == 0 else []
        p = self.p or anchor_chance(self.formula, len(fed.sites), len(cohort))
        coins = fed.rng("roles").random(len(cohort))
        return [site for site, coin in zip(cohort, coins, strict=True) if coin < p]


def anchor_chance(formula: str | None, sites: int, sampled: int) -> float:
    ratio = sites / sampled
    if formula == "a":
        p = np.linspace(0, 1, 10_001)[1:-1]
        has_miner = 1 - p**sampled
        return float(p[np.argmin(1 / has_miner + 2 * ratio / (p * np.sqrt(has_miner)))])
    if formula == "b":
        return math.sqrt(4 * ratio**2 + 2 * ratio) - 2 * ratio
    return (2 / (sampled + 2)) ** (1 / sampled)


def _refreshed(
    estimate: np.ndarray, changes: Mapping[int, Params], anchors: Iterable[int], fed: Federation
) -> np.ndarray:
    for site in anchors:
        estimate = estimate + fed.share_of_all(site) * changes[site].flat.cpu().double().numpy()
    return estimate
