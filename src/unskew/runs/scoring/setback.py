"""Telling from a run's learning curve that it ended far worse than it was, or than guessing.

A model counts as astray only if its loss and its score both say so. The loss alone rises when a
model over-fits, and the score alone jumps about while a model has learnt little.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from unskew.core.tree import record

FAR_DROP = 0.15  # in accuracy, the C-index or R²
FAR_RISE = 0.5  # as a share of a loss
RUINOUS = 5  # times the loss of guessing
SLIGHT_SKILL = 0.05  # above the score of guessing
# Where the sites change from round to round, single rounds are far better or worse by luck.
LASTING, LUCKY = 5, 2  # the last points that must all be bad, and the best that are passed over


@record(tag="runs.CurvePoint")
class CurvePoint:
    """The model after `round` rounds, on so many `rows`. `score` is an accuracy or a C-index."""

    round: int
    loss: float
    score: float | None
    rows: int


@dataclass(frozen=True)
class Guessing:
    """The loss and the score of a model that has learnt nothing from its inputs."""

    loss: float
    score: float


def setback(curve: Sequence[CurvePoint], guessing: Guessing, noisy: bool) -> str | None:
    """Say how the model at the end of `curve` has gone astray, or return None if it has not."""
    if not noisy:
        return _fault(curve[:-1], curve[-1:], guessing, 0, FAR_DROP)
    if len(curve) < LASTING:
        return None
    return _fault(curve[:-LASTING], curve[-LASTING:], guessing, LUCKY, FAR_DROP)


def is_ruinous(last: CurvePoint, guessing: Guessing) -> bool:
    """Tell whether a model is beyond use, and its run long enough for that to be no early swing."""
    is_useless = _is_worse_than_guessing(last, guessing) and last.loss > RUINOUS * guessing.loss
    return is_useless and last.round >= LASTING


def deep_dip(curve: Sequence[CurvePoint], guessing: Guessing) -> str | None:
    """Say how the last model of a noisy curve is unfit for use, though the next might recover."""
    return _fault(curve[:-1], curve[-1:], guessing, LUCKY, 2 * FAR_DROP)


def _fault(
    earlier: Sequence[CurvePoint],
    ends: Sequence[CurvePoint],
    guessing: Guessing,
    lucky: int,
    least_drop: float,
) -> str | None:
    """Describe what is wrong with all of `ends`, passing over the `lucky` best earlier points."""
    loss, ranked = ends[-1].loss, sorted(earlier, key=lambda point: point.loss)
    best = ranked[lucky] if lucky < len(ranked) else None
    if best and all(_is_far_worse(point, best, guessing, least_drop) for point in ends):
        when = f"in round {best.round}" if best.round else "at the start"
        return f"far worse than {when}, as its loss rose from {best.loss:.3g} to {loss:.3g}"
    if all(_is_worse_than_guessing(point, guessing) for point in ends):
        return f"worse than guessing, with a loss of {loss:.3g} against {guessing.loss:.3g}"
    return None


def _is_far_worse(
    point: CurvePoint, best: CurvePoint, guessing: Guessing, least_drop: float
) -> bool:
    progress = guessing.loss - best.loss
    drop = _skill(best, guessing) - _skill(point, guessing)
    by_chance = 2 * (0.5 / point.rows) ** 0.5  # twice the most error of a difference of two shares
    return (
        progress >= 0
        and _skill(best, guessing) > SLIGHT_SKILL
        and drop > max(least_drop, by_chance)
        and point.loss - best.loss > FAR_RISE * min(best.loss, progress)
    )


def _is_worse_than_guessing(point: CurvePoint, guessing: Guessing) -> bool:
    return point.loss > (1 + FAR_RISE) * guessing.loss and _skill(point, guessing) <= SLIGHT_SKILL


def _skill(point: CurvePoint, guessing: Guessing) -> float:
    """Return the score's lead over guessing or, without one, the share of that loss saved."""
    if point.score is not None:
        return point.score - guessing.score
    return 1 - point.loss / guessing.loss if guessing.loss else 0
