"""A site's scores as numbers that add up, and the scores of all the sites from their total."""

import numpy as np

from unskew.core.tree import record
from unskew.deployment.run_messages import ScoreAnswer, ScoreRequest
from unskew.outcomes.base import Outcome
from unskew.outcomes.risks import DECISION_THRESHOLDS, EDGES, RiskCounts
from unskew.outcomes.scores import Scores

LARGEST = 1e40  # of a summary. One beyond it would overflow a word, and counts as not finite


@record
class ScoreSums:
    """All the sites' have one form, with zeros for what a site cannot or will not tell."""

    rows: int
    sites: int  # that have rows
    summaries: dict[str, np.ndarray]
    told: dict[str, int]  # how many of those sites gave each summary
    risks: RiskCounts | None
    told_risks: int


def score_sums(outcome: Outcome, request: ScoreRequest, answer: ScoreAnswer) -> ScoreSums:
    names = [name for name, metric in outcome.metrics.items() if request.full or metric.every_round]
    given = {k: v for k, v in answer.summaries.items() if (np.abs(v) < LARGEST).all()}
    summaries = {k: np.zeros(outcome.summary_shape(k)) + given.get(k, 0) for k in names}
    told = {name: int(name in given) for name in names}
    risks = None if request.threshold is None else answer.risks or _no_risks()
    rows = answer.scores.rows
    told_risks = int(rows > 0 and answer.risks is not None)
    return ScoreSums(rows, int(rows > 0), summaries, told, risks, told_risks)


def total_answer(total: ScoreSums) -> ScoreAnswer:
    """As if one site held all the rows. A score needs a summary from every site that has some."""
    whole = {k: v for k, v in total.summaries.items() if total.told[k] == total.sites}
    risks = total.risks if total.told_risks == total.sites else None
    return ScoreAnswer(Scores(total.rows, dict.fromkeys(total.summaries)), whole, risks)


def _no_risks() -> RiskCounts:
    widths = len(EDGES), 2, len(DECISION_THRESHOLDS)
    bins, calls, decisions = (np.zeros((2, width), np.int64) for width in widths)
    return RiskCounts(bins, calls, decisions, 0.0)
