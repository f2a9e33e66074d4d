"""Choosing a run's rate and rounds by trials, on validation rows alone.

The run then starts afresh with what was chosen. So it is exactly the run that its `config.toml`
describes, and ends on its best round, whatever state its method keeps at the sites.
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

from unskew.core.files import read_json, write_json
from unskew.core.stop import StopRequest
from unskew.options.files import write_config
from unskew.options.usual import usual_rate
from unskew.runs.files.metrics import read_metrics
from unskew.runs.files.names import CHECKPOINT, CONFIG
from unskew.runs.files.summary import RateTrial, RunSummary, Search, write_summary
from unskew.runs.length.limits import Limits, limits_of
from unskew.runs.length.plateau import (
    is_falling,
    is_unstarted,
    loss_curve,
    rounds_since_progress,
)
from unskew.runs.length.trial import run_trial, with_options
from unskew.runs.prepare import PreparedRun
from unskew.runs.progress import Progress

OPEN = ("rounds", "epochs", "steps", "lr")
RECORD = "search.json"
FACTORS = (0.1, 0.3, 1, 3, 10)  # of the method's usual rate

Try = Callable[[float, int], RateTrial]  # a rate, up to a round


def settle(
    prepared: PreparedRun, summary: RunSummary, folder: Path, progress: Progress, stop: StopRequest
) -> PreparedRun:
    """The run with its open options chosen, which its summary and `config.toml` then hold."""
    record = folder / CHECKPOINT / RECORD
    if record.exists():
        search = Search.model_validate(read_json(record, "search"))
    elif prepared.config.converge:
        search = _search(prepared, folder / CHECKPOINT, progress, stop)
        write_json(record, search.model_dump())
    else:
        return prepared
    prepared = with_options(prepared, search.rounds, search.steps, search.lr)
    summary.search, summary.config = search, prepared.config.model_dump()
    write_summary(folder, summary)
    write_config(folder / CONFIG, summary.config)
    return prepared


def is_still_improving(prepared: PreparedRun, summary: RunSummary, folder: Path) -> bool:
    """Whether the finished run stopped while its loss was falling."""
    if not prepared.method.trains_net():
        return False
    if prepared.context.guarantee is not None:  # more rounds would bring more noise
        return False
    if summary.search is not None and summary.search.converged:
        return False
    lines = read_metrics(folder)
    return is_falling(loss_curve(lines)) or is_unstarted(lines, prepared.info.outcome.chance_loss)


def _search(prepared: PreparedRun, folder: Path, progress: Progress, stop: StopRequest) -> Search:
    config, limits = prepared.config, limits_of(prepared)
    start = config.lr or usual_rate(type(prepared.method), config.optimizer)
    trials: dict[float, RateTrial] = {}

    def attempt(lr: float, until: int) -> RateTrial:
        run = with_options(prepared, limits.most, limits.steps, lr)
        trials[lr] = run_trial(run, until, limits.patience, folder / f"rate-{lr}", progress, stop)
        return trials[lr]

    rates = [start] if config.lr else [float(f"{start * factor:.3g}") for factor in FACTORS]
    lr, rounds, converged = (
        choose(rates, limits, attempt)
        if prepared.info.has_validation
        else (start, limits.usual, False)
    )
    return Search(
        rounds=rounds,
        steps=limits.steps,
        lr=lr,
        chosen=[key for key in OPEN if getattr(config, key) is None],
        converged=converged,
        trials=list(trials.values()),
    )


def choose(rates: list[float], limits: Limits, attempt: Try) -> tuple[float, int, bool]:
    """A rate, the rounds, and whether the loss had stopped falling.

    A rate that diverges later gives way to the next lower. If all do, the run is left to show it.
    """
    best = _climb(rates, partial(_probe, attempt, limits.probe))
    if limits.most == limits.usual:
        return rates[best], limits.usual, False
    for lr in rates[best::-1]:
        trial = attempt(lr, limits.most)
        if not trial.diverged:
            waited = rounds_since_progress(trial.losses)
            return lr, len(trial.losses) - waited, waited >= limits.patience
    return rates[0], limits.most, False


def _probe(attempt: Try, rounds: int, lr: float) -> float:
    trial = attempt(lr, rounds)  # after a resume it may have gone further
    failed = trial.diverged and len(trial.losses) < rounds
    return math.inf if failed else min(trial.losses[:rounds])


def _climb(rates: list[float], loss_at: Callable[[float], float]) -> int:
    """From the middle rate, go up while the loss falls, or else down. It returns a place."""
    middle = best = len(rates) // 2
    if len(rates) == 1:
        return best
    lowest = loss_at(rates[best])
    for step in (1, -1):
        while 0 <= best + step < len(rates):
            loss = loss_at(rates[best + step])
            if loss >= lowest and (step == 1 or math.isfinite(lowest)):
                break
            best, lowest = best + step, loss
        if best != middle:
            break
    return best
