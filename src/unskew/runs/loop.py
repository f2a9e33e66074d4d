"""The run loop: rounds, evaluation and checkpoints."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from unskew.core.errors import Diverged, Interrupted
from unskew.core.streams import globals_restored
from unskew.core.tree import Tree, payload_bytes
from unskew.data.federated import Part
from unskew.engines.base import BaseEngine
from unskew.federation.cost import Cost
from unskew.federation.server import Federation
from unskew.outcomes.own_loss import OwnLoss
from unskew.outcomes.scores import Scores
from unskew.runs.files.checkpoints import Checkpoint, Checkpoints
from unskew.runs.files.metrics import MetricsLog
from unskew.runs.files.summary import Divergence
from unskew.runs.functions import RoundEnd, loss_not_reached
from unskew.runs.inputs import label_of
from unskew.runs.prepare import PreparedRun
from unskew.runs.progress import Progress
from unskew.runs.scoring.last_rounds import rounds_averaged
from unskew.runs.scoring.own_metrics import own_scores
from unskew.runs.scoring.watch import EndedRound, watch_of
from unskew.runs.trackers import tracking

SET_UP = -1  # the round in which `start` and `prepare` run


@dataclass
class Position:
    """How far a run has come. `state` is the last good one."""

    state: Tree = None
    rounds: int = 0
    resumed_from: int = 0
    seconds: float = 0
    divergence: Divergence | None = None
    previous: Tree = None  # the state a round before


class Loop:
    """Works in segments: a round, or the part of one between two of its `SavePoint` points."""

    is_a_run = True  # and not a trial of its search

    def __init__(
        self, prepared: PreparedRun, engine: BaseEngine, folder: Path, progress: Progress
    ) -> None:
        self.position = Position()
        self._config, self._method = prepared.config, prepared.method
        self._learner, self._outcome = prepared.learner, prepared.info.outcome
        self._scored_parts: Sequence[Part] = prepared.info.scored_parts
        self._eval_every = prepared.config.eval_every
        self._averaged = rounds_averaged(prepared) if self.is_a_run else 0
        self._prepared, self._engine = prepared, engine
        self._fed, self._rounds = Federation(engine), engine.context.rounds
        if self._fed.by_files and not (self._eval_every or self._averaged):
            self._scored_parts = ["test"]  # the summary has the final validation scores anyway
        self.watch = watch_of(prepared, engine) if self.is_a_run else None
        self._folder = folder
        self._progress = progress
        self._checkpoints = Checkpoints(engine.store, prepared.config.checkpoint_every)
        self._last_whole: Tree = None  # the state that the round under way began with
        self._round_scores: dict[Part, Scores] = {}
        self._origin: float | None = None
        self._spent = 0.0  # as shares of the budget
        self._costliest_segment = 0.0

    def train(self, title: str) -> None:
        """Go on to the end or to divergence, or raise `Interrupted` when asked to stop."""
        saved = self._checkpoints.restore()
        if saved is not None:
            self.position = Position(saved.state, saved.rounds, saved.rounds, saved.seconds)
            self._costliest_segment = saved.dearest_stretch
            self._engine.restore(saved.engine)
            if self.watch is not None:
                self.watch.restore(saved.state)
        if saved is not None and self.is_a_run:
            self._progress.say(f"{title}: resuming after round {saved.rounds}")
        self._watched = self._loss_to_watch() if saved is None else None
        self._log = MetricsLog(self._folder, self.position.rounds, self._engine.note)
        trackers = tracking(self._folder, self._config.model_dump(), self.position.rounds)
        self._progress.begin_stage("" if self.is_a_run else title, self._share_done(0))
        with closing(self._log), trackers as self._track:
            try:
                if saved is None or self._engine.round == SET_UP:
                    self._set_up(started=saved is not None)
                self._origin = time.monotonic() - self.position.seconds
                self._spent = self._engine.budget_spent
                self._train_rounds()
            except Diverged as error:
                if self._last_whole is not None:
                    self.position.state = self._last_whole
                self.position.divergence = Divergence(
                    round=self.position.rounds + 1, site=error.site, reason=error.reason
                )

    def _train_rounds(self) -> None:
        while not self._end_round(self._next_round()):
            pass

    def _loss_to_watch(self) -> OwnLoss | None:
        """The user's loss, if all the first round's fits will run now and in this process."""
        net = self._prepared.net
        loss = net.outcome if net else None
        if not isinstance(loss, OwnLoss) or self._config.engine == "dask":
            return None
        loss.was_used = False
        return None if any(self._folder.rglob("*.job")) else loss

    def _next_round(self) -> Tree:
        """Train a round, bring the sites' models up to date if it is scored, and return its state."""
        self._last_whole = self.position.state
        state = self._follow(self._method.round(self.position.state, self._fed))
        if self._watched and self._engine.cost.gradient_samples and not self._watched.was_used:
            raise loss_not_reached(label_of(self._config.method))
        if self._is_scored(self._is_last()):
            counted, self._engine.cost = self._engine.cost, Cost()
            try:
                self._method.before_scoring(state, self._fed)
            finally:
                self._engine.cost = counted
        return state

    def _is_last(self) -> bool:
        return not self._can_afford_more() or self.position.rounds + 1 == self._rounds

    def _set_up(self, started: bool) -> None:
        if not started:
            self._engine.begin_round(SET_UP)
            self.position.state = self._method.start(self._fed)
            payload_bytes(self.position.state)  # refuse now what no checkpoint could hold
        self.position.state = self._follow(self._method.prepare(self.position.state, self._fed))
        self._engine.begin_round(0)
        if self._checkpoints.is_due():
            self._save()

    def _end_round(self, state: Tree) -> bool:
        """Score and log a round that ended in `state`, and say whether it was the last."""
        engine, position = self._engine, self.position
        is_last = self._is_last()
        if is_last:
            state = self._follow(self._method.finish(state, self._fed), finishing=True)
        line = self._measure(state, is_last)
        position.previous = self._last_whole
        position.state, position.rounds = state, position.rounds + 1
        position.seconds = self._elapsed()
        line = {"round": position.rounds, "seconds": round(position.seconds, 6), **line}
        self._log.add(line)
        self._track(line)
        if self.watch is not None:
            self.watch.add(
                EndedRound(position.rounds, position.previous, state, self._round_scores, is_last)
            )
        self._call_back(line)
        main = self._outcome.metrics[self._outcome.main]
        value = line.get(f"test_{main.name}")
        score = "" if value is None else f"{main.title} {main.text(value)}"
        self._progress.update(f"round {position.rounds}", self._share_done(0), score)
        if is_last:
            self._note_overspending()
        else:
            engine.begin_round(position.rounds)
            self._pause(self._checkpoints.is_due(position.rounds))
        return is_last

    def _call_back(self, line: dict[str, Any]) -> None:
        callback, config = self._prepared.functions.callback, self._config
        if callback is None or not self.is_a_run:
            return
        model = self._method.global_model(self.position.state)

        def state_dict() -> dict[str, Any] | None:
            return None if model is None else deepcopy(self._learner.state_dict(model))

        method = config.name or label_of(config.method)
        with globals_restored(self._engine.device):
            callback(RoundEnd(dict(line), method, config.seed, self._folder, state_dict))

    def _follow(self, work: Any, finishing: bool = False) -> Tree:
        """The state that `work` ends with, pausing at each point that it yields on the way."""
        while isinstance(work, Generator):
            try:
                save_point = next(work)
            except StopIteration as done:
                return done.value
            if self._engine.round == SET_UP:
                self._progress.update(f"setting up, {save_point.done:.0%}", 0)
            elif finishing:
                self._progress.update("finishing", self._share_done(1))
            elif self._can_afford_more():
                self._progress.update(
                    f"round {self.position.rounds + 1}", self._share_done(save_point.done)
                )
            else:
                return save_point.state
            self.position.state = save_point.state
            self._engine.begin_part()
            self._pause(self._checkpoints.is_due())
        return work

    def _can_afford_more(self) -> bool:
        """Whether the budget would bear another segment as costly as the costliest so far."""
        before, self._spent = self._spent, self._engine.budget_spent
        self._costliest_segment = max(self._costliest_segment, self._spent - before)
        return self._spent + self._costliest_segment <= 1 + 1e-12

    def _note_overspending(self) -> None:
        if (spent := self._engine.budget_spent) > 1 + 1e-9:
            self._engine.note(
                f"The run spent {spent:.0%} of its budget, because it cannot stop within a round "
                "or step. Raise the budget."
            )

    def _share_done(self, of_round: float) -> float:
        by_rounds = (self.position.rounds + of_round) / self._rounds
        return max(by_rounds, self._engine.budget_spent)

    def _is_scored(self, is_last: bool) -> bool:
        every = self._eval_every
        is_due = bool(every and (self._engine.round + 1) % every == 0)
        return is_last or is_due or self._may_be_averaged()

    def _measure(self, state: Tree, is_last: bool) -> dict[str, Any]:
        engine, personal = self._engine, self._method.personal
        model = self._method.global_model(state)
        if model is not None and not self._learner.is_finite(model):
            raise Diverged("the global weights are no longer finite")
        line: dict[str, Any] = {"train_loss": engine.train_loss}
        averaged = self._may_be_averaged()
        self._round_scores = {}
        if self._is_scored(is_last):
            for part in self._scored_parts:
                scored = engine.evaluate(model, personal, part, full=averaged)
                self._round_scores[part] = scored.overall
                scores = scored.overall.values | own_scores(self._prepared, engine, part, scored)
                line |= {f"{part}_{metric}": score for metric, score in scores.items()}
        return line | asdict(engine.cost)

    def _may_be_averaged(self) -> bool:
        """Under a budget, any round may turn out to be among the last."""
        left = self._rounds - self._engine.round
        return self._averaged > 0 and (left <= self._averaged or self._engine.budget_spent > 0)

    def _elapsed(self) -> float:
        """Return the seconds since the first round began, without any time that it was stopped."""
        return 0 if self._origin is None else time.monotonic() - self._origin

    def _pause(self, save: bool) -> None:
        stopping = self._engine.runtime.stop.made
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
            seconds=self._elapsed(),
            metrics_bytes=self._log.synced_length(),
            dearest_stretch=self._costliest_segment,
        )
        if self.watch is not None:
            self.watch.save(position.state)
        self._checkpoints.save(checkpoint)
        self._engine.checkpointed()
