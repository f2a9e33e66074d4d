import math
from collections.abc import Generator
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Literal

import numpy as np
import torch

from unskew.core.tree import map_tensors, payload_bytes
from unskew.core.weights import Update, Weights
from unskew.federation.engine import Each
from unskew.federation.method import SavePoint
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, joint_task
from unskew.methods.stratify.base import USUAL_ROWS, StratifyBase, StratifyState, announce
from unskew.methods.stratify.labels import LabelCounts, rows_for
from unskew.methods.stratify.planner import plan_batch_mode
from unskew.training.batches import batch_bounds
from unskew.training.config import TrainConfig
from unskew.training.joint import exchange_cost
from unskew.training.optimizers import descend, new_optimizer_state
from unskew.training.requests import JointGradient

Batch = dict[int, np.ndarray]  # each serving site's tickets
FEW_STEPS = 100


class Stratify(StratifyBase):
    """The server steps on batches drawn across sites by a label schedule. A round is an epoch."""

    defaults = {"optimizer": "adam", "lr": 0.003, "batch_size": 128}
    sends_counts = True
    sends = "label counts, and the gradients and BatchNorm statistics of as few as one row"
    sum_only = False
    tunable_defaults = True

    lr_schedule: Literal["constant", "one-cycle"] = "constant"
    """With one-cycle, the learning rate is the peak, and momentum moves against it."""

    def exchanges(self, rounds: int, sites: int, by_files: bool) -> int:
        return rounds * sites * USUAL_ROWS // self.defaults["batch_size"]

    def start(self, fed: Federation) -> StratifyState:
        census, flat = self.take_census(fed), fed.initial.params.flat
        batches = self.plan(census, fed)
        exchanges, exchanged = exchange_cost(fed.architecture, flat.itemsize)
        visit = 2 * (payload_bytes(fed.initial) + exchanged)
        size = visit * sum(map(len, batches)) + payload_bytes(batches)
        announce(fed, "stratify", size, len(batches) * (1 + exchanges))
        if (steps := len(batches) * fed.rounds) < FEW_STEPS:
            fed.note(
                f"stratify takes only {steps} optimiser steps here. If it is still improving at "
                "the end, raise --rounds or lower --batch-size."
            )
        first = one_cycle(fed.training, 0, 1) if self.lr_schedule == "one-cycle" else fed.training
        return StratifyState(fed.initial, census, new_optimizer_state(first, flat))

    def round(
        self, state: StratifyState, fed: Federation
    ) -> Generator[SavePoint, None, StratifyState]:
        batches, training = self.plan(state.census, fed), fed.training
        for batch in batches[state.served :]:
            if self.lr_schedule == "one-cycle":
                step, steps = fed.round * len(batches) + state.served, fed.rounds * len(batches)
                training = one_cycle(fed.training, max(step, fed.budget_spent * (steps - 1)), steps)
            state = self.step(state, batch, training, fed)
            if state.served < len(batches):
                yield SavePoint(state, state.served / len(batches))
        return replace(state, served=0)

    def step(
        self, state: StratifyState, batch: Batch, training: TrainConfig, fed: Federation
    ) -> StratifyState:
        parts = fed.ask(self.serve, batch, state.model, Each(batch.__getitem__))
        gradient, rows = state.model.params.zeros(), sum(map(len, batch.values()))
        for part, repeats in groupby(parts.values()):  # one object may answer for many sites
            gradient.flat.add_(part.params.flat, alpha=len(list(repeats)) / rows)
        gradient = self.clipped(gradient)
        params, moments = map_tensors(torch.clone, (state.model.params, state.moments))
        descend(training, params.flat, gradient.flat, moments)
        return StratifyState(Weights(params, part.buffers), state.census, moments, state.served + 1)

    @joint_task
    def serve(self, site: Site, model: Weights, tickets: np.ndarray) -> Work[Update]:
        return (yield JointGradient(model, rows_for(site, tickets)))

    def plan(self, census: LabelCounts, fed: Federation) -> list[Batch]:
        rng = fed.rng("schedule")
        plan = plan_batch_mode(census.counts, self.epoch_labels(census, rng), self.selection, rng)
        tickets, sites = census.tickets(plan), plan.site
        bounds = batch_bounds(
            len(sites), fed.training.batch_size, bool(fed.architecture.batch_norms)
        )
        # Sorted by step and site, the tickets of each request are one slice.
        keys = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds)) * len(fed.sites) + sites
        order = np.argsort(keys, kind="stable")
        requests, starts = np.unique(keys[order], return_index=True)
        tickets, batches = tickets[order], [Batch() for _ in bounds[1:]]
        for key, (a, b) in zip(requests.tolist(), pairwise([*starts.tolist(), None]), strict=True):
            step, site = divmod(key, len(fed.sites))
            batches[step][site] = tickets[a:b]
        return batches


def one_cycle(peak: TrainConfig, step: float, steps: int) -> TrainConfig:
    """Up from a 25th of the peak for 30% of the steps, then down to a 250,000th, by cosines."""
    turn = 0.3 * steps - 1
    if step < turn:
        height, floor = (1 - math.cos(math.pi * step / turn)) / 2, 1 / 25
    else:
        height = (1 + math.cos(math.pi * (step - turn) / (steps - 1 - turn))) / 2
        floor = 1 / 250_000
    momentum = 0.95 - 0.1 * height
    return replace(
        peak, lr=peak.lr * (floor + (1 - floor) * height), momentum=momentum, beta1=momentum
    )
