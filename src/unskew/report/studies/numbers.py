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
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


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


def effect_texts(
    values: Sequence[float], interval: tuple[float, float], *, as_ratio: bool
) -> list[str]:
    """Write values on the coefficients' scale, with the digits that an `interval` deserves.

    They tell its ends apart, so that a small effect per unit is not lost in 1.00, and they show if
    it only just excludes no effect.
    """
    shown = [_exp(value) if as_ratio else value for value in values]
    low, high = (_exp(end) if as_ratio else end for end in interval)
    least = decimals_for((high - low) / 3, 1) if as_ratio else decimals_for((high - low) / 2, 2)
    if not low <= as_ratio <= high:
        margin = min(abs(low - as_ratio), abs(high - as_ratio))
        least = max(least, min(decimals_for(2 * margin, 1), max(least, 2) + 2))
    if not as_ratio:
        return [fixed(value, least) for value in shown]
    least = max(least, (low < 10) + (low < 100))
    return [fixed(ratio, max(least, decimals_for(ratio, 2))) for ratio in shown]


def effect_text(
    estimate: float,
    low: float,
    high: float,
    *,
    as_ratio: bool,
    like: tuple[float, float] | None = None,
) -> str:
    """Write an estimate and its interval, with the digits of that interval or of one `like` it."""
    texts = effect_texts((estimate, low, high), like or (low, high), as_ratio=as_ratio)
    return "{} ({} to {})".format(*texts)


def _exp(value: float) -> float:
    return math.inf if value > 700 else math.exp(value)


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
