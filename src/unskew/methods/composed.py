"""Methods joined with `+`: one part's local steps, another's server step, a third's last phase."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pydantic import create_model

from unskew.core.errors import InputError, listed
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.methods.clustered.base import Clustered
from unskew.methods.composition.pipeline import Pipeline
from unskew.methods.composition.refusals import check_pairs
from unskew.methods.composition.slots import check_slots, slots_of
from unskew.methods.composition.views import viewed
from unskew.methods.fedavg import FedAvg
from unskew.methods.fednova import FedNova
from unskew.methods.fedprox import FedProx

OF_ANY_PART = (
    "personal",
    "needs_validation",
    "needs_classes",
    "sends_counts",
    "small_updates",
    "replaces_loss",
    "uses_secret",
)
OF_EVERY_PART = ("federated", "tolerates_absence")


class Composed(Method):
    """The base of the classes that `compose` makes. A parameter is named `PART.name`."""

    kinds: ClassVar[Mapping[str, type[Method]]]

    @classmethod
    def at_real_sites(cls) -> bool:
        return all(kind.at_real_sites() for kind in cls.kinds.values())

    @cached_property
    def parts(self) -> dict[str, Method]:
        parts = {
            name: kind(**{key: getattr(self, f"{name}.{key}") for key in kind.model_fields})
            for name, kind in self.kinds.items()
        }
        pull = sum(part.mu for part in parts.values() if isinstance(part, FedProx))
        return {k: viewed(p, pull=pull) if isinstance(p, FedNova) else p for k, p in parts.items()}

    @cached_property
    def server(self) -> Method:
        """The method that runs the rounds."""
        parts = {k: p for k, p in self.parts.items() if slots_of(type(p)) != ("after",)}
        for name, part in parts.items():
            if isinstance(part, Clustered):
                return viewed(part, base=_as_one({k: p for k, p in parts.items() if k != name}))
        return _as_one(parts)

    @property
    def uses_validation(self) -> bool:
        return any(part.uses_validation for part in self.parts.values())

    def exchanges(self, rounds: int, sites: int, by_files: bool) -> int:
        counts = [part.exchanges(rounds, sites, by_files) for part in self.parts.values()]
        return rounds + sum(count - rounds for count in counts)

    def check(self, fed: Federation) -> None:
        for part in self.parts.values():
            part.check(fed)

    def start(self, fed: Federation) -> Any:
        return self.server.start(fed)

    def prepare(self, state: Any, fed: Federation) -> Any:
        return self.server.prepare(state, fed)

    def round(self, state: Any, fed: Federation) -> Any:
        return self.server.round(state, fed)

    def before_scoring(self, state: Any, fed: Federation) -> None:
        self.server.before_scoring(state, fed)

    def finish(self, state: Any, fed: Federation) -> Any:
        state = self.server.finish(state, fed)
        has_own = any("personalisation" in slots_of(kind) for kind in self.kinds.values())
        for part in self.parts.values():
            if "after" in slots_of(type(part)) and part is not self.server:
                part.finish(None if has_own else self.global_model(state), fed)
        return state

    def collaboration(self, state: Any) -> np.ndarray | None:
        return self.server.collaboration(state)

    def tables(self, state: Any) -> dict[str, list[dict[str, Any]]]:
        return self.server.tables(state)

    def global_model(self, state: Any) -> Any:
        return self.server.global_model(state)


def _as_one(parts: dict[str, Method]) -> Method:
    return Pipeline(parts=parts) if len(parts) > 1 else next(iter(parts.values()), FedAvg())


def compose(named: Mapping[str, type[Method]]) -> type[Method]:
    """The method made of these parts. A user's own is known by its class's name."""
    kinds: dict[str, type[Method]] = {}
    for name, kind in named.items():
        label = name.rpartition(":")[2].rpartition(" ")[2]
        if kinds.setdefault(label, kind) is not kind:
            raise InputError(f"Two of the parts are named {label}. Rename one's class.")
        if not slots_of(kind) and kind is not FedAvg:
            raise InputError(f"{label} overrides no hook, so it would add nothing. Leave it out.")
    kinds = {label: kind for label, kind in kinds.items() if kind is not FedAvg}
    if len(kinds) < 2:
        return next(iter(kinds.values()), FedAvg)
    check_slots(kinds)
    check_pairs(kinds)
    parts = kinds.values()
    fields: dict[str, Any] = {
        f"{name}.{key}": (field.annotation, field)
        for name, kind in kinds.items()
        for key, field in kind.model_fields.items()
    }
    made = create_model("+".join(kinds), __base__=Composed, **fields)
    made.kinds = kinds
    made.defaults = {key: value for kind in parts for key, value in kind.defaults.items()}
    made.tunable_defaults = True
    made.fixed = {key: value for kind in parts for key, value in kind.fixed.items()}
    for flags, holds in ((OF_ANY_PART, any), (OF_EVERY_PART, all)):
        for flag in flags:
            setattr(made, flag, holds(getattr(kind, flag) for kind in parts))
    declared = {kind.needs_only_sums() for kind in parts}
    made.sum_only = False if False in declared else None if None in declared else True
    more = dict.fromkeys(kind.sends for kind in parts if kind.sends != Method.sends)
    made.sends = "; ".join(more) or Method.sends
    return made


def fields_named(kind: type[Method], name: str) -> list[str]:
    """The parameters that `name` may mean: itself, or those of a composed method's parts."""
    return [field for field in kind.model_fields if name in (field, field.rpartition(".")[2])]


def full_name(kind: type[Method], name: str) -> str:
    fields = fields_named(kind, name)
    if len(fields) > 1:
        raise InputError(f"--param {name} fits {listed(fields)}. Name the part.")
    return fields[0] if fields else name
