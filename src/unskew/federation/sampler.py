"""A round's sites, as a user's function chooses them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from unskew.core.errors import InputError
from unskew.core.streams import globals_restored, seed_for, seed_globals
from unskew.learners.net import CPU


def sampled(sampler: Callable[..., Iterable[int]], fed: Any, seed: int) -> list[int]:
    """The same for every method, even if the function draws from a global generator."""
    with globals_restored(CPU):
        seed_globals(seed_for(seed, "sampler", fed.round), CPU)
        given = sampler(fed)
        sites = np.array(list(given) if isinstance(given, Iterable) else [])
    chosen = sorted(sites.tolist()) if sites.ndim == 1 and sites.dtype.kind in "iu" else []
    if not chosen or len(set(chosen).intersection(fed.sites)) < len(chosen):
        raise InputError(
            f"In round {fed.round + 1} the sampler returned {given!r:.60}. It must return one or "
            f"more distinct client numbers from 0 to {len(fed.sites) - 1}."
        )
    return chosen
