"""The privacy that a run spends at a site, and that a study spends in all."""

import math

from unskew.federation.privacy import mechanism_at
from unskew.federation.site import POOL
from unskew.privacy.accountant import epsilon_of
from unskew.runs.files.summary import PrivacySummary
from unskew.runs.prepare import PreparedRun

TOPIC = "the study's total ε"  # of the note in a comparison's summary


def rounded_up(epsilon: float) -> float:
    return math.ceil(round(epsilon * 1000, 6)) / 1000


def spending_text(epsilon: float, delta: float, runs: int, statistics: float) -> str:
    """State a study's total: that of its runs, and that with the schema's noisy `statistics`."""
    text = f"In all, this study spends ε = {rounded_up(epsilon):g} at δ = {delta:g}"
    text += f", which its {runs} private runs share." if runs > 1 else "."
    if statistics:
        text += (
            f" The noisy statistics in --schema spent ε = {statistics:g} before it. Together that "
            f"is at most ε = {rounded_up(epsilon + statistics):g}, at the sum of their δ."
        )
    return text


def spent_at(prepared: PreparedRun, site: int) -> PrivacySummary:
    """Over all its rounds, so a run that ends early has spent less."""
    context = prepared.context
    if (guarantee := context.guarantee) is None:
        return PrivacySummary(secure_aggregation=context.secure)
    mechanism = mechanism_at(context, site if prepared.method.at_real_sites() else POOL)
    return PrivacySummary(
        unit=guarantee.unit,
        epsilon=epsilon_of([mechanism], guarantee.delta),
        delta=guarantee.delta,
        secure_aggregation=context.secure,
        **mechanism._asdict(),
    )
