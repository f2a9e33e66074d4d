"""Checking that a fast path gives the plain path's update, before a rule is run on it."""

import textwrap
import warnings
from dataclasses import replace

import numpy as np
import torch

from unskew.core.plugins import explain
from unskew.core.streams import globals_state
from unskew.core.tree import tensors_of
from unskew.data.loader import BatchLoader
from unskew.executors.batched.stack import StackJob
from unskew.executors.jobs import FitSpec, Job, SingleJob
from unskew.training.runner import ModelRunner

REPLAYED, STACKED, THREADED, PLAIN = "replayed", "stacked", "threaded", "plain"
TRIAL_ROWS = 8
# Of each tensor's own change. A wrong path is off by far more. Rounding that tips a ReLU is not.
TOLERANCE = 0.05
NEGLIGIBLE = 1e-3  # of the whole update, as for a bias that a norm layer cancels


def fastest_path(
    spec: FitSpec, loader: BatchLoader, plain: ModelRunner, tuned: ModelRunner, stackable: bool
) -> tuple[str, str]:
    """The fastest path that leaves the mathematics unchanged, and why a faster one would not."""
    if reason := plain.net.architecture.plain_only:
        return PLAIN, reason
    check = PathCheck(spec, spec.batches[0][:TRIAL_ROWS], loader, plain)
    if fault := check.fault_of(SingleJob(check.spec, loader), tuned):
        return PLAIN, fault
    if not stackable:
        return THREADED, ""
    neighbour = replace(check.spec, site=spec.site + 1, seed=spec.seed + 2)
    fault = check.fault_of(StackJob([neighbour, check.spec], loader, width=2), tuned)
    return THREADED if fault else STACKED, fault


class PathCheck:
    """`spec` is a short trial of a fit on `rows`, whose result on the plain path is known."""

    def __init__(
        self, spec: FitSpec, rows: np.ndarray, loader: BatchLoader, plain: ModelRunner
    ) -> None:
        # The second step is the first on which the weights differ from the start.
        training = replace(spec.training, optimizer="sgd", lr=min(spec.training.lr, 1e-3))
        fit = replace(spec.fit, moments=None)
        self.spec = replace(spec, fit=fit, batches=[rows, rows], training=training)
        self._expected = _changes(SingleJob(self.spec, loader), self.spec, plain)

    def fault_of(self, job: Job, runner: ModelRunner) -> str:
        """Why a job that holds `spec` cannot stand in for the plain path, if it cannot."""
        before = globals_state(runner.device)
        try:
            with warnings.catch_warnings():
                # vmap warns when it has to loop over the lanes, which is slower than no stack.
                warnings.filterwarnings("error", "There is a performance drop")
                result = _changes(job, self.spec, runner)
        except Exception as error:
            return brief(error)
        if before != globals_state(runner.device):
            return "it draws from a global random generator"
        floor = NEGLIGIBLE * float(self._expected[0].norm()) + 1e-6
        agrees = all(
            torch.equal(ours, theirs) or (ours - theirs).norm() <= TOLERANCE * theirs.norm() + floor
            for ours, theirs in zip(result, self._expected, strict=True)
        )
        return "" if agrees else "the faster way gave another result"


def brief(error: Exception) -> str:
    return textwrap.shorten(explain(error), 160, placeholder=" …")


def _changes(job: Job, spec: FitSpec, runner: ModelRunner) -> list[torch.Tensor]:
    """The whole update, then each of its tensors. In fp32, as bf16's rounding would hide a fault."""
    precision, runner.precision = runner.precision, "fp32"
    try:
        while job.remaining:
            job.advance(runner)
    finally:
        runner.precision = precision
    fit_state, _ = job.results()[spec.site]
    update = fit_state.weights - spec.fit.start
    changes = (update, update.params.named(), fit_state.carry, fit_state.loss_sum)
    return [tensor.float() for tensor in tensors_of(changes)]
