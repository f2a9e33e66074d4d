"""What exists, with parameters and defaults."""

from collections.abc import Callable
from typing import Any

from unskew.core.errors import unknown

Entry = dict[str, Any]


def catalogue(kind: str) -> list[Entry]:
    """The `methods`, `datasets`, `models` or `partitions`: each with `name`, `about`, `params`."""
    if kind not in _LISTS:
        raise unknown("kind of list", kind, _LISTS)
    return _LISTS[kind]()


def _methods() -> list[Entry]:
    from unskew.methods.catalogue import METHODS

    return [
        {
            "name": name,
            "about": _first_line(kind),
            "params": {key: field.default for key, field in kind.model_fields.items()},
            "help": {key: field.description for key, field in kind.model_fields.items()},
            "defaults": {**kind.defaults, **kind.fixed},
            "paper": kind.paper,
        }
        for name, kind in METHODS.items()
    ]


def _datasets() -> list[Entry]:
    from unskew.data.readers.known.catalogue import KNOWN

    return [
        {
            "name": name,
            "about": known.about,
            "params": {},
            "credit": known.credit,
            "files": [
                {"name": file.name, "url": file.url, "checksums": list(file.checksums)}
                for file in known.files
            ],
        }
        for name, known in KNOWN.items()
    ]


def _models() -> list[Entry]:
    from unskew.models.catalogue import MODELS, choices_of

    return [
        {"name": n, "about": _first_line(f), "params": choices_of(f)} for n, f in MODELS.items()
    ]


def _partitions() -> list[Entry]:
    from unskew.data.splits.partitions.spec import KINDS

    return [
        {
            "name": name,
            "about": kind.about + ("; joins another with '+'" if kind.is_modifier else ""),
            "params": {kind.parameter: kind.default} if kind.parameter else {},
        }
        for name, kind in KINDS.items()
    ]


def _first_line(documented: object) -> str:
    return (documented.__doc__ or "").partition("\n")[0]


_LISTS: dict[str, Callable[[], list[Entry]]] = {
    "methods": _methods,
    "datasets": _datasets,
    "models": _models,
    "partitions": _partitions,
}
