"""Checking the model that a run ends with. The training loss shows a blow-up only a round later."""

from pathlib import Path

from unskew.core.notes import Note, NoteKind
from unskew.core.tree import Tree
from unskew.data.federated import Part
from unskew.engines.base import BaseEngine
from unskew.engines.local import EXPLODED, LocalEngine
from unskew.outcomes.scores import Scores
from unskew.runs.files.metrics import last_line
from unskew.runs.files.summary import Divergence
from unskew.runs.loop import Position
from unskew.runs.prepare import PreparedRun
from unskew.runs.scoring.watch import Watch

SUSPECT = 5  # times the loss of guessing. Below it, a pass over the training rows is spared


def reject_blown_up(
    position: Position, prepared: PreparedRun, engine: BaseEngine, folder: Path
) -> None:
    """Count a run that ends with a blown-up model as diverged, and go back to a sound one."""
    if prepared.context.guarantee is not None:  # no loss without noise may choose its model
        return
    loss = last_line(folder).get("test_loss")
    looks_sound = loss is not None and loss <= SUSPECT * prepared.info.outcome.chance_loss
    if position.divergence is None and looks_sound:
        return
    check, last_round = LossCheck(prepared, engine), position.rounds
    reasons = check.blown_up_sites(position.state) if prepared.method.personal else {}
    site = next(iter(reasons), None)
    reason = check.blown_up(position.state) if site is None else reasons[site]
    if reason is None:
        return
    name = None if site is None else prepared.info.names[site]
    position.divergence = position.divergence or Divergence(
        round=last_round, site=name, reason=reason
    )
    if check.blown_up(position.state):
        sound = position.previous is not None and not check.blown_up(position.previous)
        position.state, position.rounds = (
            (position.previous, last_round - 1) if sound else (None, 0)
        )
        kept = f"that of round {position.rounds}" if position.rounds else "the initial one"
        engine.note(f"The model of round {last_round} had blown up, so {kept} is kept.")
    if reasons and isinstance(engine, LocalEngine):
        for index in reasons:
            engine.personal_models.pop(index, None)
        engine.note("The sites whose own models had blown up keep the global or the initial one.")
    elif reasons:
        engine.note("Some sites' own models have blown up. Do not use those that they hold.")


def reject_astray(
    position: Position, watch: Watch | None, prepared: PreparedRun, engine: BaseEngine
) -> None:
    """Count a run whose model is finite but ruined as diverged, and go back to its best model.

    A lesser setback is the result of the training that was asked for, so it stands, with a warning.
    """
    if watch is None or not position.rounds:
        return
    last_round = position.rounds
    fault = watch.fault(position.state, last_round, has_diverged=position.divergence is not None)
    if fault is None:
        return
    if position.divergence is None and not fault.is_ruinous:
        text = (
            f"Training went astray: {fault.reason}. Do not use this model. Lower --lr, or give no "
            "length so that the rounds and the learning rate are chosen on validation rows."
        )
        engine.note(Note(text, NoteKind.SETBACK))
        return
    position.divergence = position.divergence or Divergence(
        round=last_round, site=None, reason=fault.reason
    )
    position.rounds, position.state = watch.best()
    kept = f"that of round {position.rounds}" if position.rounds else "the initial one"
    if not prepared.method.personal:
        engine.note(f"The model of round {last_round} had gone astray, so {kept} is kept.")
    elif isinstance(engine, LocalEngine):
        engine.personal_models.clear()
        engine.note("The sites' own models went astray, so they keep a global or the initial one.")
    else:
        engine.note("The sites' own models have gone astray. Do not use those that they hold.")


class LossCheck:
    """Losses on the training rows or, since real sites score no others, on their held-out rows."""

    def __init__(self, prepared: PreparedRun, engine: BaseEngine) -> None:
        self._method, self._engine = prepared.method, engine
        held_out: Part = "validation" if prepared.info.has_validation else "test"
        self._part: Part = "train" if isinstance(engine, LocalEngine) else held_out
        initial = engine.evaluate(prepared.learner.initial, False, self._part, full=False).overall
        self._limit = EXPLODED * max(initial["loss"] or 0, prepared.info.outcome.chance_loss)

    def blown_up(self, state: Tree) -> str | None:
        """Why the global model in `state` counts as blown up, if it does."""
        if (model := self._model(state)) is None:
            return None
        return self._fault(self._engine.evaluate(model, False, self._part, full=False).overall)

    def blown_up_sites(self, state: Tree) -> dict[int, str]:
        """The same for each site's own model."""
        sites = self._engine.evaluate(self._model(state), True, self._part, full=True).sites
        return {site: fault for site, scores in enumerate(sites) if (fault := self._fault(scores))}

    def _model(self, state: Tree) -> Tree:
        return None if state is None else self._method.global_model(state)

    def _fault(self, scores: Scores) -> str | None:
        if (loss := scores["loss"]) is None:
            return "the model's loss is no longer finite" if scores.rows else None
        return f"the model's loss rose to {loss:.3g}" if loss > self._limit else None
