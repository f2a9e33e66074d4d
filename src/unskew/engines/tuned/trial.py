"""Trying a rule and a model on the tuned paths, against the plain one, before trusting them."""

import warnings
from dataclasses import replace

import torch

from unskew.core.streams import globals_state
from unskew.core.tree import tensors_of
from unskew.engines.jobs import Job, Order, SingleJob
from unskew.engines.tuned.stack import StackJob
from unskew.training.feed import Feeder
from unskew.training.runner import Runner

STACKED, THREADED, PLAIN = "stacked", "threaded", "plain"
TRIAL_ROWS = 8
# A wrong path is wrong by far more than this. Rounding that tips a ReLU is not.
TOLERANCE = {"fp32": 0.02, "bf16": 0.5}


def fastest_path(
    order: Order, feeder: Feeder, plain: Runner, tuned: Runner, stackable: bool
) -> str:
    """The fastest way to run orders like this one that leaves the mathematics unchanged."""
    # The second step is the first on which the weights differ from the start.
    rows = order.batches[0][:TRIAL_ROWS]
    training = replace(order.training, optimizer="sgd", lr=min(order.training.lr, 1e-3))
    order = replace(order, batches=[rows, rows], training=training)
    order.fit = replace(order.fit, moments=None)
    expected = _result(SingleJob(order, feeder), order, plain)

    def agrees(job: Job) -> bool:
        before = globals_state(tuned.device)
        try:
            with warnings.catch_warnings():
                # vmap warns when it has to loop over the lanes, which is slower than no stack.
                warnings.filterwarnings("error", "There is a performance drop")
                result = _result(job, order, tuned)
        except Exception:
            return False
        tolerance = TOLERANCE[tuned.precision]
        return before == globals_state(tuned.device) and all(
            torch.equal(ours, theirs) or (ours - theirs).norm() <= tolerance * theirs.norm() + 1e-6
            for ours, theirs in zip(result, expected, strict=True)
        )

    if not agrees(SingleJob(order, feeder)):
        return PLAIN
    if stackable:
        neighbour = replace(order, site=order.site + 1, seed=order.seed + 2)
        if agrees(StackJob([neighbour, order], feeder, width=2, strict=True)):
            return STACKED
    return THREADED


def _result(job: Job, order: Order, runner: Runner) -> list[torch.Tensor]:
    while job.remaining:
        job.advance(runner)
    trainee, _ = job.outcomes()[order.site]
    changes = (trainee.weights - order.fit.start, trainee.carry, trainee.loss_sum)
    return [tensor.float() for tensor in tensors_of(changes)]
