"""What a site's operator allows. The coordinator's words only ever choose among these."""

from collections import defaultdict
from collections.abc import Sequence

from unskew.core import plugins
from unskew.core.errors import InputError, listed, unknown
from unskew.engines.remote.messages import Refusal
from unskew.federation.method import Method
from unskew.methods.catalogue import METHODS, find_method
from unskew.models.catalogue import MODELS, Factory, find_model
from unskew.sites.messages import DIAGNOSE, OWN
from unskew.skew.diagnosis.diagnosing import SENDS
from unskew.study.inputs import label_of
from unskew.wire.frames import printable

ALWAYS = (
    "column names, row counts, each column's mean and spread, and categories that enough rows share",
    "the loss and scores of each model on this site's held-out rows, and its verdicts",
)
LABELS = "the class names, with the rows and right answers of each"
DIAGNOSIS = f"{SENDS}; for a trained measure, what the method of its name sends"


class Policy:
    """`accepted` names methods, own ones by their class, and `diagnose`. Empty means all."""

    def __init__(
        self, accepted: Sequence[str], methods: Sequence[str], models: Sequence[str]
    ) -> None:
        if built_in := [name for name in methods if not plugins.is_reference(name)]:
            raise InputError(f"--method is for your own code. Write --accept {built_in[0]}.")
        known: dict[str, type[Method] | None] = {
            **{name: kind for name, kind in METHODS.items() if kind.at_real_sites()},
            **{OWN + label_of(name): find_method(name) for name in methods},
            DIAGNOSE: None,
        }
        keys = {name.removeprefix(OWN).lower(): name for name in known}
        for name in accepted:
            if name.lower() not in keys:
                raise unknown("method in --accept:", name, keys)
        chosen = {keys[name.lower()] for name in accepted}
        self._methods = {
            name: kind
            for name, kind in known.items()
            if not chosen or name in chosen or name.startswith(OWN)
        }
        named = {
            OWN * plugins.is_reference(name) + label_of(name): find_model(name) for name in models
        }
        self._models = named if named.keys() & MODELS.keys() else MODELS | named

    def method(self, name: str) -> type[Method] | None:
        """None for the diagnosis."""
        if name in self._methods:
            return self._methods[name]
        label = printable(name.removeprefix(OWN), 60)
        if name.startswith(OWN):
            raise Refusal(f"It lacks the method {label}. Join with --method FILE.py:{label}.")
        raise Refusal(f"It does not accept {label}, only {listed(self._methods, 8)}.")

    def model(self, name: str) -> Factory:
        if name in self._models:
            return self._models[name]
        label = printable(name.removeprefix(OWN), 60)
        if name.startswith(OWN):
            raise Refusal(f"It lacks the model {label}. Join with --model FILE.py:{label}.")
        raise Refusal(f"It does not accept the model {label}, only {listed(self._models)}.")

    def disclosure(self, hides_labels: bool) -> str:
        senders = defaultdict(list)
        for name, kind in self._methods.items():
            if kind is None or kind.federated:
                senders[kind.sends if kind else DIAGNOSIS].append(name.removeprefix(OWN))
        lines = [*ALWAYS, *([] if hides_labels else [LABELS])]
        lines += [f"with {', '.join(names)}: {what}" for what, names in senders.items()]
        return "\n  - ".join(["No row leaves this site. The coordinator will get:", *lines])
