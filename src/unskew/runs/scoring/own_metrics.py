"""Scoring with a user's own metrics."""

import math
from collections.abc import Callable

import torch

from unskew.core.errors import InputError
from unskew.core.plugins import explain
from unskew.core.streams import globals_restored, seed_globals
from unskew.data.federated import Part
from unskew.engines.base import BaseEngine
from unskew.engines.local import LocalEngine
from unskew.learners.net import CPU
from unskew.outcomes.scores import Evaluation
from unskew.runs.prepare import PreparedRun


def own_scores(
    prepared: PreparedRun,
    engine: BaseEngine,
    part: Part,
    scored: Evaluation,
    site: int | None = None,
) -> dict[str, float | None]:
    """By the metric's name, on the rows of all the sites or of one."""
    metrics, outcome = prepared.functions.metrics, prepared.info.outcome
    if not metrics or scored.outputs is None or not isinstance(engine, LocalEngine):
        return {}
    split = engine.data.part(part)
    span = slice(None) if site is None else slice(*split.starts[site : site + 2])
    output, y = outcome.stored(scored.outputs[span]), split.labels[split.rows[span]]
    output = output if outcome.kind == "classes" else output[:, 0]

    def score(name: str, function: Callable[..., float]) -> float | None:
        try:
            with globals_restored(CPU):
                seed_globals(prepared.config.seed, CPU)
                value = float(function(torch.tensor(output), torch.tensor(y)))
        except Exception as error:
            if site is None:
                raise InputError(
                    f"The metric {name} failed: {explain(error)}. It takes the outputs and the "
                    "labels as tensors, and returns one number."
                ) from error
            # It worked on all the rows, so it is undefined here, as AUC is with one class.
            engine.note(f"The metric {name} has no value at some sites: {explain(error)}.")
            return None
        return value if math.isfinite(value) else None

    return {name: score(name, function) if len(y) else None for name, function in metrics.items()}
