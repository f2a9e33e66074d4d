"""Numbers as whole words that add modulo a power of two, which is what masks can hide.

A narrow word has 64 bits, 40 of them fractional. A wide word has 256, 96 of them fractional.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

NARROW_FRACTION, WIDE_FRACTION = 40, 96
WIDE_BYTES = 32
LIMB_BITS, LIMBS = 32, 8


@dataclass
class Words:
    """A wide word is a row of 32-bit limbs, lowest first, whose carries wait until it is read."""

    narrow: np.ndarray  # int64, which wraps as uint64 does
    limbs: np.ndarray  # int64

    @staticmethod
    def of(narrow: np.ndarray, wide: bytes | memoryview) -> "Words":
        return Words(narrow, np.frombuffer(wide, "<u4").astype(np.int64).reshape(-1, LIMBS))

    @staticmethod
    def zeros(narrow: int, wide: int) -> "Words":
        return Words(np.zeros(narrow, np.int64), np.zeros((wide, LIMBS), np.int64))

    def __iadd__(self, other: "Words") -> "Words":
        self.narrow += other.narrow
        self.limbs += other.limbs
        return self

    @property
    def wide(self) -> bytes:
        limbs = self.limbs.copy()
        for place in range(LIMBS - 1):
            limbs[:, place + 1] += limbs[:, place] >> LIMB_BITS
        return limbs.astype("<u4").tobytes()


def to_narrow(values: np.ndarray, scale: float, sites: int) -> np.ndarray:
    """It raises OverflowError unless `sites` such words can be added without wrapping."""
    scaled = np.multiply(values, scale * 2.0**NARROW_FRACTION, dtype=np.float64)
    _check_range(scaled, 2**62 / sites)
    return np.rint(scaled, out=scaled).astype(np.int64)


def to_whole(values: np.ndarray, sites: int) -> np.ndarray:
    """Narrow words without a fraction."""
    _check_range(values, 2**63 // sites)
    return values.astype(np.int64)


def to_wide(values: Iterable[float], sites: int) -> bytes:
    limit, one = 2**158 / sites, 1 << WIDE_FRACTION
    words = []
    for value in values:
        if not abs(value) < limit:
            raise OverflowError
        words.append(round(value * one).to_bytes(WIDE_BYTES, "little", signed=True))
    return b"".join(words)


def from_wide(wide: bytes, whole: bool = False) -> list[float]:
    """The nearest floats or, if `whole`, the nearest whole numbers."""
    one = 1 << WIDE_FRACTION
    return [(word + one // 2) // one if whole else word / one for word in _signed(wide)]


def to_fractions(wide: bytes) -> list[Fraction]:
    return [Fraction(word, 1 << WIDE_FRACTION) for word in _signed(wide)]


def _signed(wide: bytes) -> Iterable[int]:
    starts = range(0, len(wide), WIDE_BYTES)
    return (int.from_bytes(wide[i : i + WIDE_BYTES], "little", signed=True) for i in starts)


def _check_range(values: np.ndarray, limit: float) -> None:
    if values.size and not -limit < values.min().item() <= values.max().item() < limit:  # or NaN
        raise OverflowError
