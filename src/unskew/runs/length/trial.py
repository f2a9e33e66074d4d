"""A run at one rate whose only result is its validation loss after each round."""

from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from unskew.core.errors import Diverged
from unskew.core.files import read_json, write_json
from unskew.core.runtime import Runtime
from unskew.core.stop import StopRequest
from unskew.core.streams import globals_restored
from unskew.core.tree import Tree
from unskew.engines.base import BaseEngine
from unskew.options.run import RunConfig
from unskew.runs.files.metrics import read_metrics
from unskew.runs.files.names import CHECKPOINT
from unskew.runs.files.summary import CostSummary, RateTrial
from unskew.runs.length.plateau import rounds_since_progress
from unskew.runs.loop import Loop
from unskew.runs.prepare import PreparedRun
from unskew.runs.progress import Progress

RECORD = "trial.json"


def with_options(prepared: PreparedRun, rounds: int, steps: int | None, lr: float) -> PreparedRun:
    """The run at this length and rate, with nothing left to choose."""
    training = replace(prepared.context.training, steps=steps, lr=lr)
    chosen = {"rounds": rounds, "epochs": training.epochs, "steps": steps, "lr": lr}
    return replace(
        prepared,
        config=RunConfig.of(prepared.config.model_dump() | chosen | {"converge": False}),
        context=replace(prepared.context, training=training, rounds=rounds),
    )


def run_trial(
    prepared: PreparedRun,
    until: int,
    patience: int,
    folder: Path,
    progress: Progress,
    stop: StopRequest,
) -> RateTrial:
    """Train on to round `until`, or to a plateau. A later call goes on from where this one ends."""
    if (folder / RECORD).exists():
        trial = RateTrial.model_validate(read_json(folder / RECORD, "trial"))
        if trial.diverged or _has_ended(trial.losses, until, patience):
            return trial
    (folder / CHECKPOINT).mkdir(parents=True, exist_ok=True)
    prepared = replace(prepared, config=prepared.config.model_copy(update={"track": []}))
    engine = prepared.engine(Runtime(folder / CHECKPOINT, stop))
    loop = _TrialLoop(prepared, engine, folder, progress, until, patience)
    with closing(engine.store), globals_restored(engine.device), engine.running():
        loop.train(f"trying rate {prepared.config.lr:g}")
    trial = RateTrial(
        lr=prepared.context.training.lr,
        losses=_losses(folder),
        diverged=loop.position.divergence is not None,
        seconds=loop.position.seconds,
        cost=CostSummary(**asdict(engine.cost)),
    )
    write_json(folder / RECORD, trial.model_dump())
    return trial


class _TrialLoop(Loop):
    """It scores no test row, and never calls the method's `finish`."""

    is_a_run = False

    def __init__(
        self,
        prepared: PreparedRun,
        engine: BaseEngine,
        folder: Path,
        progress: Progress,
        until: int,
        patience: int,
    ) -> None:
        super().__init__(prepared, engine, folder, progress)
        self._scored_parts, self._eval_every = ["validation"], 1
        self._until, self._patience = until, patience

    def _train_rounds(self) -> None:
        self._losses = _losses(self._folder)
        while not _has_ended(self._losses, self._until, self._patience):
            self._end_round(self._next_round())
        self._save()

    def _is_last(self) -> bool:
        return False

    def _measure(self, state: Tree, is_last: bool) -> dict[str, Any]:
        line = super()._measure(state, is_last)
        self._losses.append(_loss_of(line))
        return line


def _has_ended(losses: list[float], until: int, patience: int) -> bool:
    return len(losses) >= until or (bool(losses) and rounds_since_progress(losses) >= patience)


def _losses(folder: Path) -> list[float]:
    return list(map(_loss_of, read_metrics(folder)))


def _loss_of(line: dict[str, Any]) -> float:
    """Validation rows may give no loss, as when none of them has an event."""
    for key in ("validation_loss", "train_loss"):
        if line.get(key) is not None:
            return line[key]
    raise Diverged("the validation loss is no longer finite")
