"""The steps of a round that a method can define. A composed method has one part in each."""

import inspect
from itertools import takewhile

from unskew.core.errors import InputError, unknown
from unskew.federation.method import Method
from unskew.methods.fedavg import FedAvg

# In the order in which they act, each with its name in a message.
SLOTS = {
    "whole": "the whole round",
    "loss": "the loss",
    "penalty": "a term of the loss",
    "point": "where the gradient is taken",
    "correction": "the correction of the gradient",
    "transform": "the transform of the gradient",
    "aggregation": "how the updates are combined",
    "filter": "the filter on the mean update",
    "optimiser": "the server's step",
    "personalisation": "each site's own model",
    "after": "what follows the last round",
}
CLIENT = ("loss", "penalty", "point", "correction", "transform")
SERVER = ("aggregation", "filter", "optimiser")


def slots_of(kind: type[Method]) -> tuple[str, ...]:
    """Those that it declares in `fills`, and those of any hooks that a subclass adds."""
    slots = set([kind.fills] if isinstance(kind.fills, str) else kind.fills)
    for slot in slots - SLOTS.keys():
        raise unknown(f"slot in {kind.__name__}.fills:", slot, SLOTS)
    subclasses = takewhile(lambda base: "fills" not in vars(base), kind.__mro__)
    own = {name for base in subclasses if base is not FedAvg for name in vars(base)}
    pauses = any(inspect.isgeneratorfunction(hook) for hook in (kind.round, kind.finish))
    if pauses or own & {"prepare", "learner"} or not (slots or issubclass(kind, FedAvg)):
        return ("whole",)
    if "whole" in slots:
        return ("whole",)
    if "personalisation" in slots:
        return tuple(slot for slot in SLOTS if slot in slots)
    if "personal" in own and kind.personal and own & {"train", "round", "mean_update"}:
        return ("whole",)
    if own & {"direction", "train"} and slots.isdisjoint(CLIENT):
        slots.add("loss")
    if "mean_update" in own or ("round" in own and kind.needs_only_sums() is False):
        slots |= set() if slots & set(SERVER) else {"aggregation"}
    if "round" in own and slots.isdisjoint(("filter", "optimiser")):
        slots.add("optimiser")
    if "finish" in own:
        slots.add("after")
    return tuple(slot for slot in SLOTS if slot in slots)


def place_of(kind: type[Method]) -> int:
    """Where it stands in a composed method's name."""
    return min(map(list(SLOTS).index, slots_of(kind)), default=0)


def check_slots(kinds: dict[str, type[Method]]) -> None:
    """Refuse two parts that define the same step."""
    slots = {name: slots_of(kind) for name, kind in kinds.items()}
    for name, own in slots.items():
        for other in (other for other in slots if other != name):
            if own == ("whole",):
                _check_whole(name, kinds[name], other, slots[other])
            for slot in (slot for slot in own if slot in slots[other]):
                if slot == "penalty" and "personalisation" not in own + slots[other]:
                    continue  # terms add up
                guessed = [n for n in (name, other) if slot not in kinds[n].fills]
                hint = f", or name the slot of {guessed[0]} in its `fills`" if guessed else ""
                raise InputError(f"{name} and {other} both define {SLOTS[slot]}. Keep one{hint}.")


def _check_whole(name: str, kind: type[Method], other: str, slots: tuple[str, ...]) -> None:
    if slots != ("after",):
        raise InputError(f"{name} has a round of its own, so {other} cannot join it. Keep one.")
    if kind.personal or not kind.trains_net():
        raise InputError(f"{name} ends with no global net for {other} to start from. Keep one.")
