"""The values that options usually take when they are left open."""

from unskew.federation.method import Method

DEFAULT_ROUNDS = 50
VALIDATION_FRACTION = 0.2


def usual_rounds(kind: type[Method]) -> int:
    return kind.defaults.get("rounds", DEFAULT_ROUNDS)


def usual_rate(kind: type[Method], optimizer: str) -> float:
    return kind.defaults.get("lr", 0.01 if optimizer == "sgd" else 0.001)
