"""A run under one setting, whose only result is its validation loss after each round."""

from collections.abc import Mapping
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
from unskew.engines.local import LocalEngine
from unskew.executors.guarded import EVERY_STEP
from unskew.methods.catalogue import configure
from unskew.options.run import RunConfig
from unskew.runs.files.metrics import read_metrics
from unskew.runs.files.names import CHECKPOINT
from unskew.runs.files.summary import CostSummary, SearchTrial, setting_text
from unskew.runs.inputs import label_of
from unskew.runs.length.kept_rounds import KeptRounds
from unskew.runs.length.plateau import StoppingRule
from unskew.runs.loop import Loop
from unskew.runs.prepare import PreparedRun
from unskew.runs.progress import Progress

RECORD = "trial.json"


def with_options(
    prepared: PreparedRun, rounds: int, steps: int | None, lr: float, param: Mapping[str, float]
) -> PreparedRun:
    """The run with this length, learning rate and parameters, and nothing left to choose."""
    config = prepared.config
    method = configure(type(prepared.method), label_of(config.method), {**config.param, **param})
    training = replace(prepared.context.training, steps=steps, lr=lr)
    chosen = {
        "rounds": rounds,
        "epochs": training.epochs,
        "steps": steps,
        "lr": lr,
        "param": method.model_dump(mode="json", exclude_none=True),
        "converge": False,
    }
    return replace(
        prepared,
        config=RunConfig.of(config.model_dump() | chosen),
        method=method,
        context=replace(prepared.context, training=training, rounds=rounds),
    )


def run_trial(
    prepared: PreparedRun,
    changed: Mapping[str, float],
    until: int,
    stopping: StoppingRule,
    folder: Path,
    progress: Progress,
    stop: StopRequest,
) -> SearchTrial:
    """Train on to round `until`, or to a plateau. A later call goes on from where this one ends.

    `changed` has the method's parameters that set this trial apart.
    """
    if (folder / RECORD).exists():
        trial = SearchTrial.model_validate(read_json(folder / RECORD, "trial"))
        if trial.diverged or _has_ended(trial.losses, until, stopping):
            return trial
    (folder / CHECKPOINT).mkdir(parents=True, exist_ok=True)
    prepared = replace(prepared, config=prepared.config.model_copy(update={"track": []}))
    engine = prepared.engine(Runtime(folder / CHECKPOINT, stop))
    loop = _TrialLoop(prepared, engine, folder, progress, until, stopping)
    with closing(engine.store), globals_restored(engine.device), engine.running():
        loop.train(f"trying {setting_text({'lr': prepared.config.lr, **changed})}")
    trial = SearchTrial(
        lr=prepared.context.training.lr,
        param=dict(changed),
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
        stopping: StoppingRule,
    ) -> None:
        super().__init__(prepared, engine, folder, progress)
        self._scored_parts, self._eval_every = ["validation"], 1
        self._until, self._stopping = until, stopping

    def train(self, title: str) -> None:
        with closing(KeptRounds(self._folder, self._engine)) as self._kept:
            super().train(title)

    def _train_rounds(self) -> None:
        self._losses = _losses(self._folder)
        if self._engine.part:  # resumed within a round, whose first changes are no longer known
            self._kept.keep_no_more()
        while not _has_ended(self._losses, self._until, self._stopping):
            state = self._next_round()
            if self._run_would_do_the_same():
                self._kept.add(self.position.rounds + 1, state, self._elapsed())
            self._end_round(state)
        self._save()

    def _run_would_do_the_same(self) -> bool:
        """Tell whether a shorter run would have the same rounds, and could take them over.

        A real site cannot go back to an earlier round. A callback, or code that needs the plain
        loop, may change Python state, which is not kept.
        """
        engine = self._engine
        return (
            isinstance(engine, LocalEngine)
            and not engine.length_was_read
            and self._prepared.functions.callback is None
            and EVERY_STEP not in engine.runtime.plans
        )

    def _save(self) -> None:
        if self._engine.length_was_read:  # which a resumed trial would not know
            self._kept.keep_no_more()
        self._kept.commit()  # first, so that it is never behind the checkpoint
        super()._save()

    def _is_last(self) -> bool:
        return False

    def _measure(self, state: Tree, is_last: bool) -> dict[str, Any]:
        line = super()._measure(state, is_last)
        self._losses.append(_loss_of(line))
        return line


def _has_ended(losses: list[float], until: int, stopping: StoppingRule) -> bool:
    return len(losses) >= until or stopping.is_met(losses)


def _losses(folder: Path) -> list[float]:
    return list(map(_loss_of, read_metrics(folder)))


def _loss_of(line: dict[str, Any]) -> float:
    """Validation rows may give no loss, as when none of them has an event."""
    for key in ("validation_loss", "train_loss"):
        if line.get(key) is not None:
            return line[key]
    raise Diverged("the validation loss is no longer finite")
