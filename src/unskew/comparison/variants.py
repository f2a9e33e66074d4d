"""The entries of `--methods`, each with its parameters. One method may have several, by name."""

from dataclasses import dataclass
from typing import Any

from unskew.core.errors import InputError
from unskew.federation.method import Method
from unskew.methods.baselines import Local
from unskew.methods.best import Best
from unskew.methods.catalogue import METHODS
from unskew.options.compare import CompareConfig
from unskew.options.variants import split_variant
from unskew.runs.files.summary import ALONE
from unskew.runs.inputs import Inputs, label_of
from unskew.runs.resolve import params_by_method


@dataclass(frozen=True)
class Variant:
    name: str | None
    method: str
    kind: type[Method]
    params: dict[str, Any]

    @property
    def label(self) -> str:
        return self.name or label_of(self.method)


def variants_of(config: CompareConfig, inputs: Inputs) -> list[Variant]:
    """A named variant has its method's parameters, and over those the ones given under its name."""
    entries = list(map(split_variant, config.methods))
    own: dict[str, dict[str, Any]] = {name: {} for name, _ in entries if name}
    shared = {}
    for key, value in config.param.items():
        if name := max((n for n in own if key.startswith(f"{n}.")), key=len, default=None):
            own[name][key.removeprefix(f"{name}.")] = value
        else:
            shared[key] = value
    routed = params_by_method(shared, list(dict.fromkeys(config.bare_methods)), inputs)
    variants = []
    for name, method in entries:
        params = (
            routed[method] | params_by_method(own.get(name or "", {}), [method], inputs)[method]
        )
        variants.append(Variant(name, method, inputs.method(method), params))
        _check(variants[-1])
    return variants


def _check(variant: Variant) -> None:
    name, method = variant.name, label_of(variant.method)
    if name in (*METHODS, ALONE) and name != method:
        raise InputError(f"'{name}' has a meaning already. Give this {method} another name.")
    if variant.label != method and variant.kind in (Local, Best):
        raise InputError(f"{method} is the baseline of the verdicts, so it keeps its name.")
