"""A fit by DP-SGD (Abadi et al., 2016, arXiv:1607.00133). Its batches are drawn as it goes."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from unskew.core.params import Params
from unskew.core.streams import seed_globals
from unskew.core.weights import Weights
from unskew.data.loader import BatchLoader
from unskew.executors.jobs import (
    FitCounters,
    OneSiteJob,
    optimizer_step,
    step_output,
)
from unskew.privacy import entropy
from unskew.privacy.accountant import Mechanism
from unskew.training.config import TrainConfig
from unskew.training.private import clipping
from unskew.training.private.step import PrivateStep
from unskew.training.requests import Fit
from unskew.training.runner import ModelRunner


@dataclass
class PrivateFit:
    """`mechanism` has the steps of this fit, and `path` is one of those in `clipping`."""

    site: int
    fit: Fit
    training: TrainConfig
    rows: np.ndarray
    groups: np.ndarray | None
    mechanism: Mechanism
    clip: float
    path: str


class PrivateJob(OneSiteJob):
    """Its snapshot holds no draw, so a resumed fit goes on with new ones."""

    def __init__(self, spec: PrivateFit, loader: BatchLoader) -> None:
        self._spec, self._loader = spec, loader
        super().__init__(spec.site, spec.fit, spec.training)
        self._rows, self._units, self._count = spec.rows, None, len(spec.rows)
        if spec.groups is not None:
            order = np.argsort(spec.groups, kind="stable")
            names, self._units = np.unique(spec.groups[order], return_inverse=True)
            self._rows, self._count = spec.rows[order], len(names)

    @property
    def remaining(self) -> int:
        return self._spec.mechanism.steps - self._counters.steps

    def advance(self, runner: ModelRunner) -> None:
        spec, state, counters = self._spec, self._fit_state, self._counters
        gradient = partial(self._noised_gradient, runner)
        step = PrivateStep(
            runner.net, state.weights, gradient, spec.fit.start, spec.fit.given, state.carry
        )
        output = step_output(spec.fit.rule(step), step)  # type: ignore[arg-type]
        self._fit_state = optimizer_step(output, state, 0, spec.training, runner)
        expected = round(spec.mechanism.sampling_rate * len(spec.rows)) * output.gradients
        self._counters = FitCounters(counters.steps + 1, 0, counters.gradient_samples + expected)

    def _noised_gradient(self, runner: ModelRunner, weights: Weights) -> Params:
        spec, units = self._spec, self._units
        noise, rate, _ = spec.mechanism
        drawn = entropy.coins(self._count, rate)
        if units is not None:
            drawn = drawn[units]
            units = units[drawn]
        seed_globals(entropy.secret_seed(), runner.device)
        total = clipping.clipped_sum(
            runner.net, weights, self._load, self._rows[drawn], units, spec.clip, spec.path
        )
        # By the expected size: the drawn one would tell whether a unit is there.
        return weights.params.like(entropy.noised(total, noise * spec.clip, rate * self._count))

    def _load(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return self._loader.batch(rows, entropy.secret_seed())
