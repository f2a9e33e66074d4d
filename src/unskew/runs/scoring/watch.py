"""Following a run's model through its rounds, so that one that goes astray is noticed.

No test row is used. The sites' training loss is the last resort, since a site soon repairs a ruined
global model on its own rows.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from unskew.core.notes import Note, NoteKind
from unskew.core.tree import Tree
from unskew.data.federated import Part
from unskew.engines.base import BaseEngine
from unskew.engines.local import LocalEngine
from unskew.outcomes.own_loss import OwnLoss
from unskew.outcomes.scores import Scores
from unskew.runs.prepare import PreparedRun
from unskew.runs.scoring.setback import LASTING, CurvePoint, Guessing, deep_dip, is_ruinous, setback

SAMPLE_ROWS = 512
CURVE, BEST = "watched curve", "watched best"  # keys in the checkpoint's store


@dataclass(frozen=True)
class EndedRound:
    """A round that has just ended, numbered from 1. `scores` is empty if it was not scored."""

    number: int
    state_before: Tree
    state: Tree
    scores: Mapping[Part, Scores]
    is_last: bool


@dataclass(frozen=True)
class Fault:
    """How a run's last model has gone astray. A ruinous fault makes the run count as diverged."""

    reason: str
    is_ruinous: bool


def watch_of(prepared: PreparedRun, engine: BaseEngine) -> "Watch | None":
    """Return the run's watch, or None where its model cannot be judged by the usual loss."""
    if prepared.net is None or isinstance(prepared.net.outcome, OwnLoss):
        return None
    if prepared.context.guarantee is not None:  # no loss without noise may choose its model
        return None
    if isinstance(engine, LocalEngine):
        return _OnTrainingRows(prepared, engine)
    if prepared.info.has_validation and prepared.config.eval_every:
        return _OnValidationRows(prepared, engine)
    return Watch(prepared, engine)


class Watch:
    """Keeps a run's learning curve, and the state at its lowest loss.

    This base class asks the sites for nothing, and goes by the training loss that they report.
    """

    def __init__(self, prepared: PreparedRun, engine: BaseEngine) -> None:
        self._prepared, self._engine, self._method = prepared, engine, prepared.method
        self._curve: list[CurvePoint] = []
        self._best: tuple[CurvePoint, Tree] | None = None
        self._saved_state: Tree = None

    def add(self, ended: EndedRound) -> None:
        """Add a round to the curve, if there is a figure for it."""
        if (point := self._point(ended)) is None:
            return
        self._curve = [*self._curve, point]
        if self._best is None or point.loss < self._best[0].loss:
            self._best = point, ended.state if point.round == ended.number else ended.state_before

    def save(self, state: Tree) -> None:
        """Add to the checkpoint of `state`. The best state is stored only if it is another."""
        store, best = self._engine.store, self.best()[1]
        store[CURVE] = self._curve
        if (other := None if best is state else best) is not self._saved_state:
            store[BEST] = self._saved_state = other

    def restore(self, state: Tree) -> None:
        """Go on from the checkpoint of `state`."""
        store = self._engine.store
        self._curve, self._saved_state = store.get(CURVE, []), store.get(BEST)
        if self._curve:
            best = state if self._saved_state is None else self._saved_state
            self._best = min(self._curve, key=lambda point: point.loss), best

    def best(self) -> tuple[int, Tree]:
        """Return the round with the lowest loss, and its state. None stands for the initial one."""
        return (self._best[0].round, self._best[1]) if self._best else (0, None)

    def fault(self, state: Tree, rounds: int, has_diverged: bool) -> Fault | None:
        """Say why the model in `state`, that of round `rounds`, has gone astray, if it has."""
        curve = [point for point in self._curve if point.round <= rounds]
        if not curve:
            return None
        # A round's training loss rests on its own batches, so it is always noisy.
        guessing = self._guessing(curve[0])
        if (fault := setback(curve, guessing, noisy=not has_diverged)) is None:
            return None
        reason = f"by the sites' training loss, the model ended {fault}"
        return Fault(reason, is_ruinous(curve[-1], guessing))

    def _point(self, ended: EndedRound) -> CurvePoint | None:
        """A round's training loss tells of the model that the sites began it with."""
        loss, rows = self._engine.train_loss, self._engine.loss_rows
        return None if loss is None else CurvePoint(ended.number - 1, loss, None, rows)

    def _guessing(self, first: CurvePoint) -> Guessing:
        """Return the figures of guessing. Unscaled inputs or an extreme label raise its loss."""
        info = self._prepared.info
        if info.outcome.kind == "survival":  # the loss of guessing depends on the risk sets
            return Guessing(first.loss, 0.5)
        counts = info.label_totals if any(info.label_totals) else [1] * info.outcome.n_outputs
        return Guessing(max(first.loss, info.outcome.chance_loss), max(counts) / sum(counts))


class _OnValidationRows(Watch):
    """Goes by the validation scores that real sites send in any case."""

    part: Part = "validation"
    rows_title = "validation rows"

    def fault(self, state: Tree, rounds: int, has_diverged: bool) -> Fault | None:
        context = self._prepared.context
        curve = [point for point in self._curve if point.round <= rounds]
        if has_diverged and (kept := self._measure(rounds, state)):
            curve.append(kept)
        is_sampled = context.per_round < len(context.names) or context.schedule or context.sampler
        noisy = bool(is_sampled) and not has_diverged
        if not curve or not self._is_suspect(curve):
            return None
        if start := self._measure(0, None):
            curve.insert(0, start)
        guessing = self._guessing(curve[0])
        fault = setback(curve, guessing, noisy)
        if fault is None:
            if noisy and (dip := deep_dip(curve, guessing)):
                text = (
                    f"The model swings with the sites drawn, and on the {self.rows_title} the last "
                    f"one is {dip}. Raise --per-round or lower --lr before you use it."
                )
                self._engine.note(Note(text, NoteKind.SETBACK))
            return None
        if start and self._best and start.loss <= self._best[0].loss:
            self._best = None
        if self._suits_most_sites(state):
            return None
        reason = f"on the {self.rows_title}, the model ended {fault}"
        return Fault(reason, is_ruinous(curve[-1], guessing))

    def _is_suspect(self, curve: list[CurvePoint]) -> bool:
        """Tell whether the curve is bad enough to ask the sites about the initial model too."""
        outcome = self._prepared.info.outcome
        start = curve[0] if outcome.kind == "survival" else CurvePoint(0, 0, None, 0)
        return setback(curve, self._guessing(start), noisy=False) is not None

    def _suits_most_sites(self, state: Tree) -> bool:
        """Tell whether the model is no worse than the best, when every site counts once.

        Under equal weights or a median, a model rightly gets worse for a large site that is odd.
        """
        if self._method.personal:
            return False
        last, best = (self._losses_by_site(each) for each in (state, self.best()[1]))
        return bool(last and best) and fmean(last) < fmean(best)

    def _losses_by_site(self, state: Tree) -> list[float]:
        sites = self._engine.evaluate(self._model(state), False, self.part, full=True).sites
        return [_loss_of(scores) for scores in sites if scores.rows]

    def _point(self, ended: EndedRound) -> CurvePoint | None:
        scores = ended.scores.get("validation")
        return self._point_of(ended.number, scores) if scores and scores["loss"] else None

    def _measure(self, rounds: int, state: Tree) -> CurvePoint | None:
        personal = self._method.personal and rounds > 0
        return self._point_of(rounds, self._scores(self._model(state), personal))

    def _scores(self, model: Tree, personal: bool) -> Scores:
        return self._engine.evaluate(model, personal, self.part, full=False).overall

    def _model(self, state: Tree) -> Tree:
        return self._prepared.learner.initial if state is None else self._method.global_model(state)

    def _point_of(self, rounds: int, scores: Scores) -> CurvePoint | None:
        outcome = self._prepared.info.outcome
        score = scores[outcome.main] if outcome.metrics[outcome.main].greater_is_better else None
        return CurvePoint(rounds, _loss_of(scores), score, scores.rows) if scores.rows else None


class _OnTrainingRows(_OnValidationRows):
    """Scores a fixed sample of a simulation's training rows, where over-fitting raises no alarm."""

    part, rows_title = "train", "training rows"
    _engine: LocalEngine

    def _point(self, ended: EndedRound) -> CurvePoint | None:
        """Measure a round that is among the last, or a quarter further on than the last point."""
        before = self._curve[-1].round if self._curve else 0
        is_late = ended.is_last or self._prepared.context.rounds - ended.number < LASTING
        # The sites' own models are brought up to date only for the rounds that are scored.
        is_current = not self._method.personal or bool(ended.scores)
        is_due = is_late or ended.number >= before + before // 4
        return self._measure(ended.number, ended.state) if is_due and is_current else None

    def _is_suspect(self, curve: list[CurvePoint]) -> bool:
        return True

    def _scores(self, model: Tree, personal: bool) -> Scores:
        return self._engine.score_training_sample(model, personal, SAMPLE_ROWS)


def _loss_of(scores: Scores) -> float:
    return math.inf if (loss := scores["loss"]) is None else loss
