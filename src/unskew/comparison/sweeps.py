"""Lists of values, multiplied out into the settings that a method is tried with."""

from collections.abc import Mapping
from itertools import product
from typing import Any

from pydantic import ValidationError

from unskew.federation.method import Method
from unskew.options.compare import alternatives


def swept_params(kind: type[Method], params: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The parameters given several values. A list that the method takes whole is one value."""
    lists = {
        key: alternatives(key, value)
        for key, value in params.items()
        if not _takes_whole(kind, key, value)
    }
    return {key: items for key, items in lists.items() if items != [params[key]]}


def grid(lists: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]


def _takes_whole(kind: type[Method], key: str, value: Any) -> bool:
    try:
        kind.model_validate({key: value})
    except ValidationError as error:
        return all(problem["loc"][:1] != (key,) for problem in error.errors())
    return True
