"""From a config file and keyword arguments to options, with Python objects set aside."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from unskew.core.errors import InputError
from unskew.data.readers.sources import by_site
from unskew.federation.method import Method
from unskew.methods.catalogue import METHODS
from unskew.options.analyses import AnalysisOptions
from unskew.options.files import IN_MEMORY, anchored, read_config
from unskew.options.functions import FunctionOptions
from unskew.options.run import Options, merged
from unskew.options.upgrade import with_defaults
from unskew.options.variants import split_variant
from unskew.runs.files.summary import read_summary

PathLike = str | os.PathLike[str]
FUNCTIONS = ("model", "partition", *FunctionOptions.model_fields)


@dataclass(frozen=True)
class Arguments:
    values: dict[str, Any]
    objects: dict[str, Any]
    out: Path
    is_out_given: bool = True


def gather(
    config: PathLike | None,
    options: Mapping[str, Any],
    kind: str,
    synonyms: Mapping[str, str] | None = None,
) -> Arguments:
    def renamed(values: Mapping[str, Any]) -> dict[str, Any]:
        names = {"params": "param", **(synonyms or {})}
        return {names.get(key, key): value for key, value in values.items() if value is not None}

    objects: dict[str, Any] = {}
    flags = anchored(_as_text(renamed(options), objects), Path.cwd())
    values = merged(renamed(read_config(Path(config)) if config else {}), flags)
    if kind in ("run", "compare", "diagnosis") and (
        odd := values.keys() & AnalysisOptions.model_fields
    ):
        raise InputError(
            f"The option '{min(odd)}' belongs to `unskew describe` and `unskew estimate`. Use one of "
            "those, or drop it."
        )
    out = values.pop("out", None)
    if out and (earlier := read_summary(Path(str(out)))):  # the command that began it continues it
        values = with_defaults(values, earlier.inherited)
    return Arguments(values, objects, Path(str(out)) if out else new_folder(kind), bool(out))


def _as_text(options: dict[str, Any], objects: dict[str, Any]) -> dict[str, Any]:
    params = Options.of({"param": options.get("param")}).param

    def text(value: Any, name: str) -> str:
        if isinstance(value, str | os.PathLike):
            return str(value)
        objects[IN_MEMORY + name] = value
        return IN_MEMORY + name

    def function(value: Any, role: str, name: str = "") -> str:
        """Two that have one name, as lambdas do, are numbered."""
        if isinstance(value, str | os.PathLike):
            return str(value)
        name = name or getattr(value, "__name__", role)
        names = (f"{name}-{number}" if number > 1 else name for number in count(1))
        return text(value, next(n for n in names if objects.get(IN_MEMORY + n, value) is value))

    def method(value: Any, variant: str = "") -> str:
        if isinstance(value, list | tuple):
            return "+".join(map(method, value))
        kind = type(value) if isinstance(value, Method) else value
        name = next((name for name, known in METHODS.items() if known is kind), None)
        name = name or text(kind, getattr(kind, "__name__", "method"))
        if isinstance(value, Method):
            label = variant or name.removeprefix(IN_MEMORY)
            params.update(
                {f"{label}.{k}": v for k, v in value.model_dump(exclude_unset=True).items()}
            )
        return name

    values = {k: str(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
    if "data" in values:
        values["data"] = [text(part, name) for name, part in by_site(values["data"]).items()]
    if "test" in values:
        values["test"] = text(values["test"], "test")
    if isinstance(metrics := values.get("own_metric"), Mapping):
        values["own_metric"] = [function(own, "metric", name) for name, own in metrics.items()]
    for role in filter(values.__contains__, FUNCTIONS):
        if isinstance(values[role], list | tuple):
            values[role] = [function(item, role) for item in values[role]]
        else:
            values[role] = function(values[role], role)
    if "method" in values:
        values["method"] = method(values["method"])
    if isinstance(named := values.get("methods"), Mapping):
        if odd := [name for name in named if "," in name or split_variant(f"{name}=")[0] != name]:
            raise InputError(
                f"A variant cannot be named '{odd[0]}'. Begin with a letter or a digit, and leave "
                "out commas, colons and equals signs."
            )
        values["methods"] = [f"{name}={method(value, name)}" for name, value in named.items()]
    elif "methods" in values:
        given = values["methods"]
        values["methods"] = list(map(method, given if isinstance(given, list | tuple) else [given]))
    return {**values, "param": params}


def new_folder(kind: str) -> Path:
    stem = f"{kind}-{datetime.now():%Y%m%d-%H%M%S}"
    folders = (Path.cwd() / "runs" / (f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(folder for folder in folders if not folder.exists())
