"""What a private run promises."""

from dataclasses import dataclass
from typing import Literal

Unit = Literal["row", "group", "site"]


@dataclass(frozen=True)
class Guarantee:
    """(ε, δ)-differential privacy for adding or removing one unit. `clip` bounds a unit's part."""

    unit: Unit
    epsilon: float
    delta: float
    clip: float
