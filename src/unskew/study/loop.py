"""The run loop: rounds, evaluation and checkpoints."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from unskew.core.errors import Diverged, Interrupted
from unskew.core.tree import Tree, payload_bytes
from unskew.engines.base import BaseEngine
from unskew.federation.server import Federation
from unskew.study.checkpoints import Checkpoint, Checkpoints
from unskew.study.metrics import MetricsLog
from unskew.study.progress import Progress
from unskew.study.staging import Staged
from unskew.study.summary import Divergence
from unskew.study.trackers import tracking

SET_UP = -1  # the round in which `start` and `prepare` run


@dataclass
class Position:
    """How far a run has come. `state` is the last good one."""

    state: Tree = None
    rounds: int = 0
    resumed_from: int = 0
    seconds: float = 0
    divergence: Divergence | None = None


class Loop:
    """Works in stretches: a round, or the part of one between two of its `Partway` points."""

    def __init__(
        self, staged: Staged, engine: BaseEngine, folder: Path, progress: Progress
    ) -> None:
        self.position = Position()
        self._config, self._method = staged.config, staged.method
        self._scored_parts = staged.facts.scored_parts
        self._engine = engine
        self._fed = Federation(engine)
        self._folder = folder
        self._progress = progress
        self._checkpoints = Checkpoints(engine.store, staged.config.checkpoint_every)
        self._last_whole: Tree = None  # the state that the round under way began with
        self._origin: float | None = None
        self._spent = 0.0  # as shares of the budget
        self._dearest_stretch = 0.0

    def train(self, title: str) -> None:
        """Go on to the end or to divergence, or raise `Interrupted` when asked to stop."""
        saved = self._checkpoints.restore()
        if saved is not None:
            self.position = Position(saved.state, saved.rounds, saved.rounds, saved.seconds)
            self._dearest_stretch = saved.dearest_stretch
            self._engine.restore(saved.engine)
            self._progress.say(f"{title}: resuming after round {saved.rounds}")
        self._log = MetricsLog(self._folder, saved.metrics_bytes if saved else 0)
        trackers = tracking(self._folder, self._config.model_dump(), self.position.rounds)
        with (
            closing(self._log),
            trackers as self._track,
            self._progress.run(title, self._share_done(0)),
        ):
            try:
                if saved is None or self._engine.round == SET_UP:
                    self._set_up(started=saved is not None)
                self._rounds()
            except Diverged as error:
                if self._last_whole is not None:
                    self.position.state = self._last_whole
                self.position.divergence = Divergence(
                    round=self.position.rounds + 1, site=error.site, reason=error.reason
                )

    def _set_up(self, started: bool) -> None:
        if not started:
            self._engine.begin_round(SET_UP)
            self.position.state = self._method.start(self._fed)
            payload_bytes(self.position.state)  # refuse now what no checkpoint could hold
        self.position.state = self._follow(self._method.prepare(self.position.state, self._fed))
        self._engine.begin_round(0)
        if self._checkpoints.is_due():
            self._save()

    def _rounds(self) -> None:
        engine, method, position = self._engine, self._method, self.position
        self._origin, self._spent = time.monotonic() - position.seconds, engine.budget_spent
        while True:
            self._last_whole = position.state
            state = self._follow(method.round(position.state, self._fed))
            is_last = not self._can_afford_more() or position.rounds + 1 == engine.setting.rounds
            if is_last:
                state = method.finish(state, self._fed)
            line = self._measure(state, is_last)
            position.state, position.rounds = state, position.rounds + 1
            position.seconds = time.monotonic() - self._origin
            line = {"round": position.rounds, "seconds": round(position.seconds, 6), **line}
            self._log.add(line)
            self._track(line)
            self._progress.update(
                f"round {position.rounds}", self._share_done(0), line.get("test_accuracy")
            )
            if is_last:
                return self._own_up_to_overspending()
            engine.begin_round(position.rounds)
            self._pause(self._checkpoints.is_due(position.rounds))

    def _follow(self, work: Any) -> Tree:
        """The state that `work` ends with, pausing at each point that it yields on the way."""
        while isinstance(work, Generator):
            try:
                partway = next(work)
            except StopIteration as done:
                return done.value
            if self._engine.round == SET_UP:
                self._progress.update(f"setting up, {partway.done:.0%}", 0)
            elif self._can_afford_more():
                self._progress.update(
                    f"round {self.position.rounds + 1}", self._share_done(partway.done)
                )
            else:
                return partway.state
            self.position.state = partway.state
            self._engine.begin_part()
            self._pause(self._checkpoints.is_due())
        return work

    def _can_afford_more(self) -> bool:
        """Whether the budget would bear another stretch as dear as the dearest so far."""
        before, self._spent = self._spent, self._engine.budget_spent
        self._dearest_stretch = max(self._dearest_stretch, self._spent - before)
        return self._spent + self._dearest_stretch <= 1 + 1e-12

    def _own_up_to_overspending(self) -> None:
        if (spent := self._engine.budget_spent) > 1 + 1e-9:
            self._engine.note(
                f"The run spent {spent:.0%} of its budget, because it cannot stop within a round "
                "or step. Raise the budget."
            )

    def _share_done(self, of_round: float) -> float:
        by_rounds = (self.position.rounds + of_round) / self._engine.setting.rounds
        return max(by_rounds, self._engine.budget_spent)

    def _measure(self, state: Tree, is_last: bool) -> dict[str, Any]:
        engine, personal, every = self._engine, self._method.personal, self._config.eval_every
        model = self._method.global_model(state)
        if model is not None and not model.is_finite():
            raise Diverged("the global weights are no longer finite")
        line: dict[str, Any] = {"train_loss": engine.train_loss}
        if is_last or (every and (engine.round + 1) % every == 0):
            for part in self._scored_parts:
                scores = engine.evaluate(model, personal, part, full=False).overall
                line |= {f"{part}_accuracy": scores.accuracy, f"{part}_loss": scores.loss}
        return line | asdict(engine.cost)

    def _pause(self, save: bool) -> None:
        stopping = self._engine.stop.made
        if save or stopping:
            self._save()
        if stopping:
            raise Interrupted

    def _save(self) -> None:
        position = self.position
        checkpoint = Checkpoint(
            rounds=position.rounds,
            state=position.state,
            engine=self._engine.snapshot(),
            seconds=0 if self._origin is None else time.monotonic() - self._origin,
            metrics_bytes=self._log.synced_length(),
            dearest_stretch=self._dearest_stretch,
        )
        self._checkpoints.save(checkpoint)
        self._engine.checkpointed()
