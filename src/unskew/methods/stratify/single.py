from collections.abc import Generator
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from unskew.core.errors import InputError
from unskew.core.params import Params
from unskew.core.tree import payload_bytes
from unskew.core.weights import Weights
from unskew.federation.method import SavePoint
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, relay_task
from unskew.methods.stratify.base import USUAL_ROWS, StratifyBase, StratifyState, announce
from unskew.methods.stratify.labels import LabelCounts, rows_for
from unskew.methods.stratify.planner import plan_single_mode
from unskew.training.optimizers import OptimizerState, new_optimizer_state
from unskew.training.requests import Fit
from unskew.training.step import Step

MOST_VISITS = 512  # between two save points


class StratifySingle(StratifyBase):
    """One model travels by the label schedule, taking a step for each row. A round is an epoch."""

    # Not the authors' Adam: with its state kept at each site, it learns badly under label skew.
    defaults = {"rounds": 5, "optimizer": "sgd", "lr": 0.01, "momentum": 0}
    fixed = {**StratifyBase.fixed, "batch_size": 1}
    sends_counts = True
    sends = "label counts, and the model after steps on as few as one row"
    sum_only = False
    tunable_defaults = True

    chunk: PositiveInt = 30
    """Entries that are assigned to sites at a time."""
    optimizer_state: Literal["per_client", "travelling"] = "per_client"
    """Whether each site keeps its own optimiser, or one travels with the model."""

    def check(self, fed: Federation) -> None:
        super().check(fed)
        if fed.architecture.batch_norms:
            raise InputError(
                "stratify-single steps on one row at a time, which BatchNorm cannot do. Use "
                "--norm group, or --method stratify."
            )

    def exchanges(self, rounds: int, sites: int, by_files: bool) -> int:
        return rounds * (sites - 1) * USUAL_ROWS

    def start(self, fed: Federation) -> StratifyState:
        census, travels = self.take_census(fed), self.optimizer_state == "travelling"
        moments = new_optimizer_state(fed.training, fed.initial.params.flat) if travels else None
        visits = [tickets for _, tickets in self.plan(census, fed)]
        size = 2 * payload_bytes((fed.initial, moments)) * len(visits) + payload_bytes(visits)
        announce(fed, "stratify-single", size, len(visits))
        return StratifyState(fed.initial, census, moments)

    def round(
        self, state: StratifyState, fed: Federation
    ) -> Generator[SavePoint, None, StratifyState]:
        visits = self.plan(state.census, fed)
        while coming := visits[state.served : state.served + MOST_VISITS]:
            made, (model, moments) = fed.relay(self.visit, coming, state.model, state.moments)
            state = StratifyState(model, state.census, moments, state.served + made)
            if state.served < len(visits):
                yield SavePoint(state, state.served / len(visits))
        return replace(state, served=0)

    @relay_task
    def visit(
        self, site: Site, model: Weights, travelling: OptimizerState | None, tickets: np.ndarray
    ) -> Work[tuple[Weights, OptimizerState | None]]:
        batches = list(rows_for(site, tickets)[:, None])
        moments = travelling or site.state.get("moments")
        end = yield Fit(model, self.direction, batches=batches, moments=moments)
        if travelling is None:
            site.state["moments"] = end.moments
        return end.weights, travelling and end.moments

    def direction(self, step: Step) -> Params:
        return self.clipped(step.gradient())

    def plan(self, census: LabelCounts, fed: Federation) -> list[tuple[int, np.ndarray]]:
        """Each visit's site and tickets. Neighbouring entries at one site are one visit."""
        rng = fed.rng("schedule")
        labels = self.epoch_labels(census, rng)
        plan = plan_single_mode(census.counts, labels, self.selection, self.chunk, rng)
        starts = np.flatnonzero(np.diff(plan.site, prepend=-1))
        tickets = np.split(census.tickets(plan), starts[1:])
        return list(zip(plan.site[starts].tolist(), tickets, strict=True))
