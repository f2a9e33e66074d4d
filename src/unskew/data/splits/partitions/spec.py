"""The text of `--partition`, such as `dirichlet:0.5+noise:0.1`."""

import math
import re
from dataclasses import dataclass, replace

from unskew.core.errors import InputError, unknown

OWN = "own"
OWN_FUNCTION = re.compile(r"(?P<function>(.+\.py:|<python> )(?P<name>[^+]+))(?P<rest>.*)")


@dataclass(frozen=True)
class PartitionKind:
    about: str
    parameter: str | None = None
    default: float | None = None
    is_modifier: bool = False


KINDS = {
    "iid": PartitionKind("Shuffled and split evenly"),
    "natural": PartitionKind("The sites that the data names"),
    "dirichlet": PartitionKind(
        "Each class is cut by Dirichlet shares; smaller is more skewed", "alpha", 0.5
    ),
    "classes": PartitionKind("Each client holds this many classes, drawn at random", "count", 2),
    "balanced-classes": PartitionKind(
        "As classes, with equally many holders of each class", "count", 2
    ),
    "quantity": PartitionKind("Client sizes follow Dirichlet shares", "alpha", 0.5),
    "mixed": PartitionKind("Two classes a client, each cut by Dirichlet shares", "alpha", 0.5),
    "domains": PartitionKind("Each client holds this many domains", "count", 1),
    "domain-dirichlet": PartitionKind("Each domain is cut by Dirichlet shares", "alpha", 0.5),
    "noise": PartitionKind(
        "Gaussian noise, from none at the first client to sigma", "sigma", 0.1, True
    ),
    "swapped": PartitionKind("Groups of clients whose labels are permuted", "groups", 2, True),
    "rotated": PartitionKind(
        "Groups whose images are turned, which gives them domains", "groups", 4, True
    ),
}


@dataclass(frozen=True)
class PartitionSpec:
    """One way to partition rows, then any changes to what the clients see."""

    kind: str = "iid"
    value: float = 0
    noise: float = 0
    swapped: int = 0
    rotated: int = 0
    function: str = ""  # with the kind OWN: where the user's function is

    @property
    def deals_domains(self) -> bool:
        return self.kind in ("domains", "domain-dirichlet")

    @property
    def needs_classes(self) -> bool:
        return (
            self.kind in ("dirichlet", "classes", "balanced-classes", "mixed") or self.swapped > 0
        )

    def __str__(self) -> str:
        parts = [f"{name}:{getattr(self, name):.12g}" for name in _MODIFIERS if getattr(self, name)]
        if self.function:
            parts.insert(0, self.function)
        elif KINDS[self.kind].parameter:
            parts.insert(0, f"{self.kind}:{self.value:.12g}")
        elif self.kind != "iid" or not parts:
            parts.insert(0, self.kind)
        return "+".join(parts)


_MODIFIERS = [name for name, kind in KINDS.items() if kind.is_modifier]


def label_of_partition(text: str) -> str:
    """A user's function is known by its name, wherever it lies."""
    own = OWN_FUNCTION.fullmatch(text)
    return f"{OWN}:{own['name']}{own['rest']}" if own else text


def parse(text: str) -> PartitionSpec:
    if own := OWN_FUNCTION.fullmatch(text.strip()):
        return replace(parse(f"iid{own['rest']}"), kind=OWN, function=own["function"])
    values: dict[str, float] = {}
    for part in re.split(r"\+(?!\d)", text):  # the plus of 1e+12 joins nothing
        name, _, number = (piece.strip() for piece in part.lower().partition(":"))
        if name not in KINDS:
            raise unknown("partition", name, KINDS, "For your own, write FILE.py:FUNC.")
        if name in values:
            raise InputError(f"The partition '{text}' has '{name}' twice. Keep one.")
        values[name] = _value(name, number)
    partitioners = [name for name in values if name not in _MODIFIERS] or ["iid"]
    if len(partitioners) > 1:
        raise InputError(
            f"The partition '{text}' splits rows in two ways. Keep one; only "
            f"{', '.join(_MODIFIERS)} can be added with '+'."
        )
    return PartitionSpec(
        partitioners[0],
        values.get(partitioners[0], 0),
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
