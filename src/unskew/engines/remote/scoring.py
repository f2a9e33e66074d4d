"""The federation's scores, from each site's own."""

import math
from collections.abc import Sequence

import numpy as np

from unskew.engines.remote.messages import ScoreAnswer
from unskew.training.scores import Evaluation, Scores
from unskew.wire.frames import BadFrame


def check_scores(classes: int, site: int, answer: ScoreAnswer) -> ScoreAnswer:
    shares = (answer.accuracy, answer.balanced_accuracy, answer.auc)
    sound = all(share is None or 0 <= share <= 1 for share in shares)
    if (counts := answer.by_class) is not None:
        sound &= counts.shape == (2, classes) and bool(
            ((counts[0] >= 0) & (counts[0] <= counts[1])).all()
        )
    counted = answer.rows == 0 or (answer.rows > 0 and answer.accuracy is not None)
    if not (sound and counted and 0 <= (answer.loss or 0) < math.inf):
        raise BadFrame("impossible scores")
    return answer


def evaluation_of(answers: Sequence[ScoreAnswer | None]) -> Evaluation:
    """None stands for a site that was absent."""
    scored = [answer for answer in answers if answer and answer.rows]
    overall = Scores(
        sum(answer.rows for answer in scored),
        _mean(scored, "accuracy"),
        _balanced_accuracy(scored),
        loss=_mean(scored, "loss"),
    )
    sites = [
        Scores(a.rows, a.accuracy, a.balanced_accuracy, a.auc, a.loss) if a else Scores(0)
        for a in answers
    ]
    return Evaluation(overall, sites)


def _mean(answers: Sequence[ScoreAnswer], score: str) -> float | None:
    values = [getattr(answer, score) for answer in answers]
    if not values or None in values:
        return None
    return float(np.average(values, weights=[answer.rows for answer in answers]))


def _balanced_accuracy(answers: Sequence[ScoreAnswer]) -> float | None:
    counts = [answer.by_class for answer in answers if answer.by_class is not None]
    if not counts or len(counts) < len(answers):
        return None
    right, rows = np.sum(counts, 0)
    return float(np.mean(right[rows > 0] / rows[rows > 0])) if rows.any() else None
