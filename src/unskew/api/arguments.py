"""From a config file and keyword arguments to options, with Python objects set aside."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from unskew.data.arrays import ARRAY_NAMES
from unskew.federation.method import Method
from unskew.methods.catalogue import METHODS
from unskew.study.options.files import IN_MEMORY, anchored, read_config
from unskew.study.options.run import Options, merged

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Arguments:
    values: dict[str, Any]
    objects: dict[str, Any]
    out: Path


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
    out = values.pop("out", None)
    return Arguments(values, objects, Path(str(out)) if out else _new_folder(kind))


def _as_text(options: dict[str, Any], objects: dict[str, Any]) -> dict[str, Any]:
    params = Options.of({"param": options.get("param")}).param

    def text(value: Any, name: str) -> str:
        if isinstance(value, str | os.PathLike):
            return str(value)
        objects[IN_MEMORY + name] = value
        return IN_MEMORY + name

    def method(value: Any) -> str:
        kind = type(value) if isinstance(value, Method) else value
        name = next((name for name, known in METHODS.items() if known is kind), None)
        name = name or text(kind, getattr(kind, "__name__", "method"))
        if isinstance(value, Method):
            label = name.removeprefix(IN_MEMORY)
            params.update(
                {f"{label}.{k}": v for k, v in value.model_dump(exclude_unset=True).items()}
            )
        return name

    values = {k: str(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
    if "data" in values:
        values["data"] = [text(part, name) for name, part in _sources(values["data"]).items()]
    if "test" in values:
        values["test"] = text(values["test"], "test")
    if "model" in values:
        values["model"] = text(values["model"], getattr(values["model"], "__name__", "model"))
    if "method" in values:
        values["method"] = method(values["method"])
    if "methods" in values:
        given = values["methods"]
        values["methods"] = list(map(method, given if isinstance(given, list | tuple) else [given]))
    return {**values, "param": params}


def _sources(data: Any) -> dict[str, Any]:
    """A list, or a dict by name, holds one source for each site."""
    is_paths = isinstance(data, tuple) and all(isinstance(part, str | os.PathLike) for part in data)
    if isinstance(data, list) or is_paths:
        return {f"site-{number}": part for number, part in enumerate(data)}
    if isinstance(data, Mapping) and not set(data) & set(ARRAY_NAMES):
        return {str(name): part for name, part in data.items()}
    return {"data": data}


def _new_folder(kind: str) -> Path:
    stem = f"{kind}-{datetime.now():%Y%m%d-%H%M%S}"
    folders = (Path.cwd() / "runs" / (f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(folder for folder in folders if not folder.exists())
