"""Methods by name."""

import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from unskew.core import plugins
from unskew.core.errors import InputError, invalid, unknown
from unskew.federation.method import Method
from unskew.methods.anchored.bvr_lsgd import BvrLSgd
from unskew.methods.anchored.fedamd import FedAMD
from unskew.methods.anchored.fedpage import FedPAGE
from unskew.methods.anchored.minibatch_sgd import MinibatchSGD
from unskew.methods.fedacg import FedACG
from unskew.methods.fedavg import FedAvg
from unskew.methods.feddecorr import FedDecorr
from unskew.methods.feddyn import FedDyn
from unskew.methods.fedlc import FedLC
from unskew.methods.fedntd import FedNTD
from unskew.methods.fedprox import FedProx
from unskew.methods.fedsol import FedSOL
from unskew.methods.fedvarp import FedVARP
from unskew.methods.gcfed import GCFed, GlobalGC, LocalGC
from unskew.methods.personalised.ce import CE
from unskew.methods.personalised.fedcollab import FedCollab
from unskew.methods.personalised.pfedgraph import PFedGraph
from unskew.methods.personalised.pfedjs import PFedJS
from unskew.methods.personalised.pfedsv import PFedSV
from unskew.methods.personalised.race import Race
from unskew.methods.scaffold import Scaffold
from unskew.methods.stratify.batch import Stratify
from unskew.methods.stratify.single import StratifySingle
from unskew.methods.yardsticks import FineTune, Local, Pooled

METHODS: dict[str, type[Method]] = {
    "local": Local,
    "pooled": Pooled,
    "fedavg": FedAvg,
    "finetune": FineTune,
    "fedprox": FedProx,
    "scaffold": Scaffold,
    "feddyn": FedDyn,
    "fedntd": FedNTD,
    "fedvarp": FedVARP,
    "fedlc": FedLC,
    "feddecorr": FedDecorr,
    "fedsol": FedSOL,
    "fedacg": FedACG,
    "localgc": LocalGC,
    "globalgc": GlobalGC,
    "gcfed": GCFed,
    "stratify": Stratify,
    "stratify-single": StratifySingle,
    "fedamd": FedAMD,
    "fedpage": FedPAGE,
    "bvr-lsgd": BvrLSgd,
    "minibatch-sgd": MinibatchSGD,
    "pfedjs": PFedJS,
    "fedcollab": FedCollab,
    "race": Race,
    "pfedgraph": PFedGraph,
    "pfedsv": PFedSV,
    "ce": CE,
}


def find_method(name: str) -> type[Method]:
    if plugins.is_reference(name):
        return checked(plugins.load(name, "method"), name)
    if name not in METHODS:
        raise unknown("method", name, METHODS, "For your own, write FILE.py:CLASS.")
    return METHODS[name]


def checked(kind: Any, name: str) -> type[Method]:
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"{name} is not a method. Derive it from unskew.Method or unskew.FedAvg.")
    if inspect.isabstract(kind):
        raise InputError(f"{name} has no round(self, state, fed). Define it.")
    return kind


def configure(kind: type[Method], name: str, params: Mapping[str, Any]) -> Method:
    try:
        return kind.model_validate(params)
    except ValidationError as error:
        raise invalid(error, f"{name} parameter", kind.model_fields) from None
