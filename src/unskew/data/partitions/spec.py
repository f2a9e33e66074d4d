"""The text of `--partition`, such as `dirichlet:0.5+noise:0.1`."""

import math
import re
from dataclasses import dataclass

from unskew.core.errors import InputError, unknown


@dataclass(frozen=True)
class Kind:
    about: str
    parameter: str | None = None
    default: float | None = None
    is_modifier: bool = False


KINDS = {
    "iid": Kind("Shuffled and split evenly"),
    "natural": Kind("The sites that the data names"),
    "dirichlet": Kind(
        "Each class is cut by Dirichlet shares; smaller is more skewed", "alpha", 0.5
    ),
    "classes": Kind("Each client holds this many classes, drawn at random", "count", 2),
    "balanced-classes": Kind("As classes, with equally many holders of each class", "count", 2),
    "quantity": Kind("Client sizes follow Dirichlet shares", "alpha", 0.5),
    "mixed": Kind("Two classes a client, each cut by Dirichlet shares", "alpha", 0.5),
    "domains": Kind("Each client holds this many domains", "count", 1),
    "domain-dirichlet": Kind("Each domain is cut by Dirichlet shares", "alpha", 0.5),
    "noise": Kind("Gaussian noise, from none at the first client to sigma", "sigma", 0.1, True),
    "swapped": Kind("Groups of clients whose labels are permuted", "groups", 2, True),
    "rotated": Kind("Groups whose images are turned, which gives them domains", "groups", 4, True),
}


@dataclass(frozen=True)
class Spec:
    """One way to deal rows, then any changes to what the clients see."""

    kind: str = "iid"
    value: float = 0
    noise: float = 0
    swapped: int = 0
    rotated: int = 0

    @property
    def deals_domains(self) -> bool:
        return self.kind in ("domains", "domain-dirichlet")

    def __str__(self) -> str:
        parts = [f"{name}:{getattr(self, name):.12g}" for name in _MODIFIERS if getattr(self, name)]
        if KINDS[self.kind].parameter:
            parts.insert(0, f"{self.kind}:{self.value:.12g}")
        elif self.kind != "iid" or not parts:
            parts.insert(0, self.kind)
        return "+".join(parts)


_MODIFIERS = [name for name, kind in KINDS.items() if kind.is_modifier]


def parse(text: str) -> Spec:
    values: dict[str, float] = {}
    for part in re.split(r"\+(?!\d)", text):  # the plus of 1e+12 joins nothing
        name, _, number = (piece.strip() for piece in part.lower().partition(":"))
        if name not in KINDS:
            raise unknown("partition", name, KINDS)
        if name in values:
            raise InputError(f"The partition '{text}' has '{name}' twice. Keep one.")
        values[name] = _value(name, number)
    dealers = [name for name in values if name not in _MODIFIERS] or ["iid"]
    if len(dealers) > 1:
        raise InputError(
            f"The partition '{text}' deals rows in two ways. Keep one; only "
            f"{', '.join(_MODIFIERS)} can be added with '+'."
        )
    return Spec(
        dealers[0],
        values.get(dealers[0], 0),
        values.get("noise", 0),
        int(values.get("swapped", 0)),
        int(values.get("rotated", 0)),
    )


def _value(name: str, text: str) -> float:
    kind = KINDS[name]
    if not text:
        return kind.default or 0
    if kind.parameter is None:
        raise InputError(f"The partition '{name}' takes no value. Remove ':{text}'.")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    least = {"count": 1, "groups": 2}.get(kind.parameter)
    if least is not None and not (value >= least and value.is_integer()):
        need = f"a whole number from {least}"
    elif not 0 < value < math.inf:
        need = "a number above 0"
    else:
        return value
    raise InputError(
        f"The {kind.parameter} of '{name}' cannot be '{text}'. Give {need}, as in "
        f"{name}:{kind.default}."
    )
