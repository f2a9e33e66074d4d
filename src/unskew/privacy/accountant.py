"""What noised steps cost in ε, and the least noise that keeps them within a given ε."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from unskew.core.errors import InputError

INTERVAL = 1e-4  # of the accountant's grid, which errs towards a larger ε
ROUGH = 10  # times as wide, to come near the answer quickly
PER_UNIT = 1000  # noise multipliers are whole thousandths
MOST_NOISE = 10**5


class Mechanism(NamedTuple):
    """`steps` noised sums, each over the units that a coin of chance `sampling_rate` includes."""

    noise_multiplier: float
    sampling_rate: float
    steps: int


def epsilon_of(mechanisms: Iterable[Mechanism], delta: float, *, changed: bool = False) -> float:
    """Compose the mechanisms into one ε, which is less than the sum of each one's.

    It holds for adding or removing one unit or, with `changed`, for changing one unit's values.
    """
    steps: Counter[tuple[float, float]] = Counter()
    for noise, rate, count in mechanisms:
        steps[noise, rate] += count
    merged = tuple(Mechanism(*key, n) for key, n in sorted(steps.items()) if n)
    return _epsilon(merged, delta, 2, changed=True) if changed else _epsilon(merged, delta, 1)


@cache
def calibrated(epsilon: float, delta: float, sampling_rate: float, steps: int) -> Mechanism:
    """The mechanism with the least noise whose ε is at most `epsilon`."""

    def mechanism(noise: int) -> Mechanism:
        return Mechanism(noise / PER_UNIT, sampling_rate, steps)

    # Many steps together are nearly one normal mechanism, whose ε is about 4·q·√T/σ.
    guess = round(PER_UNIT * max(4 * sampling_rate * math.sqrt(steps) / epsilon, 1))
    near = _least(lambda n: _epsilon((mechanism(n),), delta, ROUGH) / epsilon, guess)
    least = _least(lambda n: _epsilon((mechanism(n),), delta, 1) / epsilon, near)
    if epsilon_of([mechanism(least)], delta) > epsilon:
        raise InputError(
            f"No amount of noise is known to give ε = {epsilon:g} at δ = {delta:g}. Raise --epsilon "
            "or --delta."
        )
    return mechanism(least)


def _least(excess: Callable[[int], float], guess: int) -> int:
    """The least whole number at which the falling function `excess` is at most 1.

    Each value takes up to a second, so the next guess follows the power law through the last two.
    """
    low, high, power = 0, MOST_NOISE * PER_UNIT, 1.3
    last: tuple[int, float] | None = None
    while high - low > 1:
        guess = min(max(guess, low + 1), high - 1)
        value = min(max(excess(guess), 1e-3), 1e3)
        low, high = (low, guess) if value <= 1 else (guess, high)
        stalled = last is not None and last[1] == value
        if last is not None and not stalled:
            power = min(max(math.log(last[1] / value) / math.log(guess / last[0]), 0.5), 8)
        last = guess, value
        guess = math.ceil(guess * value ** (1 / power))
        if stalled or not low <= guess <= high:
            guess = round(math.sqrt(max(low, 1) * high))
    return high


@cache
def _epsilon(
    mechanisms: tuple[Mechanism, ...], delta: float, widening: int, changed: bool = False
) -> float:
    import dp_accounting as dp

    # The grid spans ε, so a large ε needs a wider one to fit in memory.
    interval = INTERVAL * widening * max(_estimate(mechanisms) / 10, 1)
    relations = dp.NeighboringRelation
    relation = relations.REPLACE_ONE if changed else relations.ADD_OR_REMOVE_ONE
    accountant = dp.pld.PLDAccountant(relation, min(interval, 100))
    for noise, rate, steps in mechanisms:
        step = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise))
        accountant.compose(dp.SelfComposedDpEvent(step, steps))
    return float(accountant.get_epsilon(delta))


def _estimate(mechanisms: Iterable[Mechanism]) -> float:
    """The order of magnitude of ε, by the central limit theorem."""
    variance = sum(
        min(rate**2 * steps * math.expm1(min(noise**-2, 50)), max(rate * steps, 1) / noise**2)
        for noise, rate, steps in mechanisms
    )
    return variance / 2 + 4 * math.sqrt(variance)
