"""Numbers as a journal prints them: with as many digits as their precision deserves."""

import math
from collections.abc import Sequence

from unskew.analyses.estimate.results import Test
from unskew.outcomes.base import MISSING

MOST_DECIMALS = 8
LARGEST_PLAIN = 1e12


def count_text(count: int | None) -> str:
    return MISSING if count is None else f"{count:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def fixed(value: float | None, decimals: int) -> str:
    """Write a number with a true minus sign, and with an exponent if it is extreme."""
    if value is None or math.isnan(value):
        return MISSING
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    if abs(value) >= LARGEST_PLAIN or (decimals > MOST_DECIMALS and 0 < abs(value) < 1e-4):
        return f"{value:.2e}".replace("-", "−")
    return f"{value:z,.{min(decimals, 15) if value else min(decimals, MOST_DECIMALS)}f}".replace(
        "-", "−"
    )


def decimals_for(size: float | None, digits: int) -> int:
    """Return the decimals with which a number of this size has that many significant digits."""
    if not size or not math.isfinite(size):
        return digits - 1
    return max(0, digits - 1 - math.floor(math.log10(abs(size))))


def significant(value: float | None, digits: int = 3) -> str:
    return fixed(value, decimals_for(value, digits)) if value != 0 else "0"


def time_text(time: float | None) -> str:
    return MISSING if time is None else f"{time:,.6g}" if time < 1e6 else fixed(time, 0)


def effect_texts(values: Sequence[float], *, as_ratio: bool) -> list[str]:
    """Write values on the coefficients' scale, of which the last two are an interval's ends.

    The digits tell the ends apart, so that a small effect per unit is not lost in 1.00.
    """
    if not as_ratio:
        decimals = decimals_for((values[-1] - values[-2]) / 2, 2)
        return [fixed(value, decimals) for value in values]
    ratios = [math.exp(value) if not value > 700 else math.inf for value in values]
    least = decimals_for((ratios[-1] - ratios[-2]) / 3, 1)
    return [fixed(r, max(least, decimals_for(r, 3 if r >= 1 else 2))) for r in ratios]


def effect_text(estimate: float, low: float, high: float, *, as_ratio: bool) -> str:
    return "{} ({} to {})".format(*effect_texts((estimate, low, high), as_ratio=as_ratio))


def p_text(p: float) -> str:
    if p < 0.001:
        return "<0.001"
    return ">0.99" if p > 0.99 else fixed(p, 3 if p < 0.0995 else 2)


def p_phrase(p: float) -> str:
    text = p_text(p)
    return f"p {text[0]} {text[1:]}" if text[0] in "<>" else f"p = {text}"


def chi2_phrase(test: Test) -> str:
    """State a χ² test with its degrees of freedom and its p-value."""
    freedom = fixed(test.freedom, 0)
    return f"χ² = {fixed(test.statistic, 2)} on {freedom} df, {p_phrase(test.p)}"


def in_words(items: Sequence[str], conjunction: str = "and") -> str:
    """Join items as a sentence does."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
