"""The values of `--threshold`."""

import math
from typing import Any

SENSITIVITY = "sensitivity:"


def parse_threshold(value: Any) -> float | str:
    """A fixed probability, or a sensitivity to reach in its usual spelling."""
    name, colon, text = str(value).strip().lower().replace("=", ":").rpartition(":")
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if not colon and 0 <= number <= 1:
        return number
    if name.strip() + colon == SENSITIVITY and 0 < number <= 1:
        return f"{SENSITIVITY}{number}"
    raise ValueError("give a probability from 0 to 1, or a sensitivity to reach: sensitivity:0.9")


def wanted_sensitivity(option: float | str | None) -> float | None:
    return float(option.removeprefix(SENSITIVITY)) if isinstance(option, str) else None
