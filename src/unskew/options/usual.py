"""The values that options usually take when they are left open."""

from unskew.federation.method import Method

DEFAULT_ROUNDS = 50
VALIDATION_FRACTION = 0.2
LOCAL_WORK = ("epochs", "steps", "batch_size")
WORK = ("rounds", *LOCAL_WORK)


def has_own_work(kind: type[Method]) -> bool:
    """Whether a method's definition settles what a round is, so that it cannot match others'."""
    return any(key in kind.fixed for key in LOCAL_WORK)


def usual_rate(kind: type[Method], optimizer: str) -> float:
    return kind.defaults.get("lr", 0.01 if optimizer == "sgd" else 0.001)
