"""What each site should use. Nothing here may look at a test row.

A small site's validation rows say little, so its gain is drawn towards that of the other sites, as
in a random-effects meta-analysis. Gains are pooled in standard errors, since small sites gain more:
weighed by precision, a large site that needs no help would speak for them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unskew.core.errors import listed
from unskew.core.tree import record
from unskew.outcomes.catalogue import metric_named
from unskew.outcomes.gains import Gain
from unskew.runs.files.summary import ALONE, Advice

LEAST_SPREAD = 0.25  # since a few sites cannot show that all are alike
CLEAR, FAR = 2, 3  # standard errors
WORTHWHILE = 0.02  # in a score up to 1, or as a share of an error


@record
class Trend:
    """A method's validation gains over the sites, each divided by its standard error.

    `spread` is the variance of the true values, and `usual_error` the median of those divisors.
    """

    mean: float
    error: float
    spread: float
    usual_error: float
    worthwhile: float  # a gain that is worth having even if it is not sure


@dataclass(frozen=True)
class Option:
    """A method as one site sees it: the site's `own` validation gain, and that of all."""

    method: str
    own: Gain | None
    trend: Trend | None
    still_improving: bool = False  # whether its training had not finished

    @property
    def expected(self) -> float:
        own, trend = self.own, self.trend
        if own is None or trend is None:
            return own.gain if own else trend.mean * trend.usual_error if trend else 0
        is_exception = abs(own.gain / own.error - trend.mean) > FAR * (trend.spread + 1) ** 0.5
        trust = 1 if is_exception else trend.spread / (trend.spread + 1)
        return trust * own.gain + (1 - trust) * trend.mean * own.error

    @property
    def beats_alone(self) -> bool:
        """Of several methods one leads by chance, and federating has costs, so ties go to alone."""
        if self.own and self.own.gain > CLEAR * self.own.error:
            return True
        if self.trend is None:
            return self.own is not None and self.own.gain > self.own.error
        if self.own and self.own.gain < -CLEAR * self.own.error:
            return False
        is_general = self.trend.mean > self.trend.error
        return self.expected > (0 if is_general else self.trend.worthwhile)


def trend_of(gains: Sequence[Gain]) -> Trend | None:
    """Sites far from the median are left out: their data follows another rule."""
    if not gains:
        return None
    z, errors, alone = np.array([(g.gain / g.error, g.error, g.alone) for g in gains]).T
    z = z[abs(z - np.quantile(z, 0.5, method="lower")) <= FAR * 2**0.5]
    spread = max(z.var(ddof=1) - 1 if len(z) > 1 else 0, LEAST_SPREAD)
    is_error = not metric_named(gains[0].metric).greater_is_better
    worthwhile = WORTHWHILE * (np.median(alone) if is_error else 1)
    return Trend(*map(float, (z.mean(), len(z) ** -0.5, spread, np.median(errors), worthwhile)))


def advise(
    site: str, partition: str, options: Sequence[Option], preferred: str | None, metric: str
) -> Advice | None:
    """The `preferred` method is kept unless another clearly leads, so that few need training."""
    options = [option for option in options if option.own or option.trend]
    if not options:
        return None
    winners = [option for option in options if option.beats_alone]
    leader = max(winners or options, key=lambda option: option.expected)
    for option in (option for option in options if winners and option.expected > 0):
        margin = option.own.error if option.own else np.inf
        if option.method == preferred and leader.expected - option.expected <= margin:
            leader = option
    use = leader.method if winners else ALONE
    why = _why(leader, bool(winners), metric)
    if not winners and (unfinished := [o.method for o in options if o.still_improving]):
        why += f" {unfinished_sentence(unfinished)}"
    return Advice(site=site, partition=partition, use=use, why=why)


def unfinished_sentence(methods: Sequence[str]) -> str:
    """Say that these methods' training had not finished, and what to do about it."""
    stopped = (
        "was still improving when it" if len(methods) == 1 else "were still improving when they"
    )
    return (
        f"But {listed(methods)} {stopped} stopped, so training had not finished. Compare again "
        "with more --rounds or a higher --lr before you decide."
    )


def _why(option: Option, wins: bool, metric_name: str) -> str:
    metric = metric_named(metric_name)
    gain = f"its expected gain in {metric.title} is {metric.gap_text(option.expected)}{metric.gap_unit}"
    if option.own and option.trend:
        gain += f", from {metric.gap_text(option.own.gain)} here and the other sites' results"
    if wins:
        return f"On validation rows {option.method} beats training alone: {gain}."
    return (
        "On validation rows no method beats training alone by more than chance. The nearest is "
        f"{option.method}: {gain}."
    )
