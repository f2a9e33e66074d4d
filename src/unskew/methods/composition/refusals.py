"""Parts that fill different slots, and still make no sense together."""

from itertools import permutations

from unskew.core.errors import InputError
from unskew.federation.method import Method
from unskew.methods.clustered.base import Clustered
from unskew.methods.composition.slots import slots_of
from unskew.methods.fedacg import FedACG
from unskew.methods.feddyn import FedDyn
from unskew.methods.fedexp import FedExP
from unskew.methods.fednova import FedNova
from unskew.methods.fedvarp import FedVARP
from unskew.methods.moon import Moon
from unskew.methods.personalised.fedala import FedALA
from unskew.methods.personalised.pfedme import PFedMe
from unskew.methods.personalised.split_models import LgFedAvg
from unskew.methods.robust import Trimming
from unskew.methods.scaffold import Scaffold

PAIRS: list[tuple[type, tuple[type, ...], str]] = [
    (Scaffold, (Trimming,), "a bad site would still get in through the control variate"),
    (FedNova, (PFedMe, FedACG), "fednova's measure of local work does not describe those steps"),
    (FedALA, (Scaffold, FedDyn, FedNova), "fedala's update holds its blend as well as its steps"),
    (Clustered, (Scaffold, FedDyn, FedVARP, FedACG), "the latter's state assumes one model"),
    (Moon, (LgFedAvg,), "the body is private, so moon's two teachers give the same features"),
]


def check_pairs(kinds: dict[str, type[Method]]) -> None:
    for (name, kind), (other, other_kind) in permutations(kinds.items(), 2):
        reasons = [why for a, b, why in PAIRS if issubclass(kind, a) and issubclass(other_kind, b)]
        if issubclass(kind, FedExP) and {"aggregation", "filter"} & set(slots_of(other_kind)):
            reasons.append("fedexp compares the updates with their plain mean")
        if reasons:
            raise InputError(f"{name} and {other} do not compose: {reasons[0]}. Keep one.")
        for key, value in kind.fixed.items():
            if other_kind.fixed.get(key, value) != value:
                raise InputError(f"{name} and {other} fix {key} to different values. Keep one.")
