"""The federation's scores, from each site's own."""

from collections.abc import Sequence

import numpy as np

from unskew.deployment.checks import check_finite
from unskew.deployment.run_messages import ScoreAnswer
from unskew.deployment.wire.frames import BadFrame
from unskew.outcomes.base import Outcome
from unskew.outcomes.risks import CALLS, CLINICAL, SHARES, RiskCounts
from unskew.outcomes.scores import Evaluation, Scores


def check_scores(outcome: Outcome, site: int, answer: ScoreAnswer) -> ScoreAnswer:
    scores, metrics = answer.scores, outcome.metrics
    known = scores.values.keys() - CLINICAL | answer.summaries.keys() <= metrics.keys()
    counted = scores.rows == 0 or (scores.rows > 0 and outcome.main in scores.values)
    if not (known and counted and _clinical_is_possible(answer)):
        raise BadFrame("impossible scores")
    check_finite(answer)
    values = [(name, value) for name, value in scores.values.items() if name in metrics]
    for name, summary in answer.summaries.items():
        if summary.shape != outcome.summary_shape(name):
            raise BadFrame("impossible scores")
        values.append((name, metrics[name].compute(summary)))
    if any(
        v is not None and not metrics[k].bounds[0] <= v <= metrics[k].bounds[1] for k, v in values
    ):
        raise BadFrame("impossible scores")
    return answer


def evaluation_of(outcome: Outcome, answers: Sequence[ScoreAnswer | None]) -> Evaluation:
    """None stands for a site that was absent. A score needs a summary from every other site."""
    scored = [answer for answer in answers if answer and answer.scores.rows]
    values = {
        name: metric.compute(np.sum([answer.summaries[name] for answer in scored], 0))
        if all(name in answer.summaries for answer in scored)
        else None
        for name, metric in outcome.metrics.items()
        if any(name in answer.scores.values for answer in scored)
    }
    told = [answer.risks for answer in scored if answer.risks is not None]
    risks = RiskCounts.summed(told) if told and len(told) == len(scored) else None
    rows = sum(answer.scores.rows for answer in scored)
    overall = Scores(rows, values | (risks.scores() if risks else {}))
    sites = [answer.scores if answer else Scores(0, {}) for answer in answers]
    return Evaluation(overall, sites, risks=risks)


def _clinical_is_possible(answer: ScoreAnswer) -> bool:
    scores, risks = answer.scores, answer.risks
    shares, calls = ([scores[name] or 0 for name in names] for names in (SHARES, CALLS))
    if not all(0 <= share <= 1 for share in shares):
        return False
    if not all(0 <= count <= scores.rows and count % 1 == 0 for count in calls):
        return False
    return risks is None or risks.could_count(scores.rows)
