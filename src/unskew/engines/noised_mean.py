"""The mean update of DP-FedAvg (McMahan et al., 2018, arXiv:1710.06963), which hides whole sites."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from unskew.core.codec import decode, encode
from unskew.core.errors import InputError
from unskew.core.files import write_atomic
from unskew.core.params import Params
from unskew.core.tree import Tree, payload_bytes
from unskew.core.weights import Update
from unskew.federation.context import RunContext
from unskew.federation.cost import Cost
from unskew.federation.engine import Engine
from unskew.federation.privacy import mechanism_at
from unskew.federation.site import Task
from unskew.methods.composition.pipeline import Pipeline
from unskew.privacy import entropy
from unskew.training.private.step import not_covered

NAME = "noised.update"


def is_composed(task: Task) -> bool:
    """Such a task's reply has, after its update, what its parts add. Here that must be nothing."""
    return isinstance(getattr(task, "__self__", None), Pipeline)


class NoisedMean:
    """Each mean is on disk before it is used, so a resumed run never draws a round twice.

    Only the latest is kept, since such a run has a checkpoint after every round.
    """

    def __init__(self, context: RunContext, folder: Path | None, device: torch.device) -> None:
        self._context, self._device = context, device
        self._path = folder and folder / NAME
        self._round = -1

    def __call__(self, engine: Engine, task: Task, arguments: Sequence[Tree], cost: Cost) -> Tree:
        """Return this round's mean, and add to `cost` what an average cohort would have spent."""
        buffers = self._context.initial.buffers
        if engine.round <= self._round:
            not_covered("takes another mean than each round's one")
        self._round = engine.round
        mean = self._stored()
        if mean is None:
            mean = self._drawn(engine, task, arguments)
            if self._path is not None:
                write_atomic(self._path, encode((engine.round, mean)))
        update = Update(mean, buffers)
        self._count_expected(cost, payload_bytes(list(arguments)), payload_bytes(update))
        return (update, {}) if is_composed(task) else update

    def _stored(self) -> Params | None:
        if self._path is None or not self._path.exists():
            return None
        index, mean = decode(self._path.read_bytes(), self._device)
        if index > self._round:
            raise InputError(
                "This private run has lost its checkpoint, and to repeat its rounds would spend ε "
                "again. Start a new run, with another --out."
            )
        return mean if index == self._round else None

    def _drawn(self, engine: Engine, task: Task, arguments: Sequence[Tree]) -> Params:
        context, sites = self._context, len(self._context.names)
        assert context.guarantee is not None
        noise, rate, _ = mechanism_at(context, 0)
        total = context.initial.params.zeros()
        if cohort := np.flatnonzero(entropy.coins(sites, rate)).tolist():
            messages = engine.ask(task, cohort, arguments, dict.fromkeys(cohort, 1.0))
            summed = engine.aggregator.combine(messages, None)
            total = (summed[0] if is_composed(task) else summed).params
        return total.like(entropy.noised(total.flat, noise * context.guarantee.clip, rate * sites))

    def _count_expected(self, cost: Cost, down: int, up: int) -> None:
        context, training = self._context, self._context.training
        rows = [
            training.steps * min(training.batch_size, n) if training.steps else training.epochs * n
            for n in context.sizes
        ]
        cost.gradient_samples += round(context.per_round * sum(rows) / len(rows))
        cost.count_trip(down * context.per_round, up * context.per_round)
