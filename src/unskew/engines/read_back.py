"""Bringing what the engine needs of a cohort's fits from a GPU, with one wait for all of them."""

from dataclasses import replace

import torch

from unskew.core.weights import finite_flag
from unskew.executors.jobs import FitResult

TINY_MODEL = 2**13  # parameters, up to which one check of all the sites beats one of each


def read_back(results: dict[int, FitResult]) -> tuple[dict[int, FitResult], bool]:
    """The results with their losses on the host, and whether all weights are known to be finite."""
    states = [state for state, _ in results.values()]
    if states[0].loss_sum.is_cpu:
        is_tiny = states[0].weights.params.layout.size <= TINY_MODEL
        return results, is_tiny and bool(finite_flag([state.weights for state in states]))
    finite = finite_flag([state.weights for state in states])
    losses = [state.loss_sum for state in states]
    values = torch.stack([*losses, finite.to(losses[0].dtype)]).cpu()
    pairs = zip(results.items(), values[:-1], strict=True)
    here = {
        site: (replace(state, loss_sum=loss), counts) for (site, (state, counts)), loss in pairs
    }
    return here, bool(values[-1])
