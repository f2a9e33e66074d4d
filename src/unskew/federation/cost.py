"""What a run spends, and the limits on it."""

from dataclasses import dataclass


@dataclass
class Cost:
    """Bytes are those of the values sent. A round trip is one ask, however many sites it reaches."""

    bytes_up: int = 0
    bytes_down: int = 0
    round_trips: int = 0
    gradient_samples: int = 0

    def count_trip(self, down: int, up: int) -> None:
        """An ask that carries nothing either way is no trip."""
        self.bytes_down += down
        self.bytes_up += up
        self.round_trips += bool(down or up)


@dataclass(frozen=True)
class Budget:
    """Bytes count both ways."""

    bytes: int | None = None
    gradient_samples: int | None = None

    def share(self, cost: Cost) -> float:
        """How much of the tighter limit `cost` uses; 0 without limits."""
        return max(
            (cost.bytes_up + cost.bytes_down) / self.bytes if self.bytes else 0,
            cost.gradient_samples / self.gradient_samples if self.gradient_samples else 0,
        )
