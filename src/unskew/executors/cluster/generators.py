"""Keeping Dask's background threads off the `random` module's global generator."""

import random
from importlib import import_module

# The first samples every message, a worker's heartbeats included.
DRAWING_MODULES = ("dask.sizeof", "distributed.utils_comm", "distributed.comm.core")


def give_dask_its_own_generator() -> None:
    """Else its draws pass for a model's, and shift the numbers of a model that does draw.

    A model that seems to draw is not stacked, which changes how its sums round.
    """
    for name in DRAWING_MODULES:
        vars(import_module(name))["random"] = random.Random()
