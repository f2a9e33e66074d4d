"""The options of a comparison."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import (
    ModelWrapValidatorHandler,
    PositiveInt,
    PrivateAttr,
    field_validator,
    model_validator,
)

from unskew.core.errors import InputError
from unskew.study.options.fields import METHOD, SPLIT, TRAINING, Names, Seeds, option
from unskew.study.options.run import PARTITION_HELP, PER_METHOD, Options

SHORT_LIST = ["local", "fedavg", "scaffold", "finetune", "pooled"]


class CompareConfig(Options):
    """Each option in `PER_METHOD` may be a list to sweep, which `given` returns whole."""

    methods: Names = option(
        SHORT_LIST,
        METHOD,
        "A,B",
        "The methods to compare: names or FILE.py:CLASS. Verdicts need local among them.",
        min_length=1,
    )
    metric: Literal["auto", "accuracy", "balanced_accuracy", "auc"] = option(
        "auto",
        METHOD,
        "NAME",
        "The score behind verdicts and choices: accuracy, balanced_accuracy or auc. auto takes "
        "accuracy unless one class dominates.",
    )
    partition: Names = option([], SPLIT, "SPEC", f"{PARTITION_HELP} Repeat it for several.")
    folds: PositiveInt | None = option(
        None,
        SPLIT,
        "K",
        "Cross-validate over K folds of each site's rows; 1 for a single hold-out. Default: 5 for "
        "verdicts on small natural sites.",
    )
    seeds: Seeds = option([0], TRAINING, "0,1,2", "One run for each seed.", min_length=1)

    _lists: dict[str, list[Any]] = PrivateAttr({})

    @field_validator("metric", mode="before")
    @classmethod
    def _any_spelling(cls, value: Any) -> Any:
        return value.strip().lower().replace("-", "_") if isinstance(value, str) else value

    @field_validator("param")
    @classmethod
    def _plain_lists(cls, params: dict[str, Any]) -> dict[str, Any]:
        return {key: _plain(value) for key, value in params.items()}

    @model_validator(mode="wrap")
    @classmethod
    def _set_lists_aside(cls, values: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(values, Mapping):
            return validate(values)
        lists = {
            key: [getattr(Options.of({key: item}), key) for item in alternatives(key, values[key])]
            for key in PER_METHOD
            if key in values
        }
        config = validate({**values, **{key: items[0] for key, items in lists.items()}})
        config._lists = {key: items for key, items in lists.items() if len(items) > 1}
        return config

    @property
    def swept(self) -> dict[str, list[Any]]:
        return self._lists

    def given(self) -> dict[str, Any]:
        return super().given() | self._lists


def alternatives(key: str, value: Any) -> list[Any]:
    """The values in a list or in "a,b", or else the one value."""
    if isinstance(value, str):
        value = [piece.strip() for piece in value.strip("[] ").split(",") if piece.strip()]
    items = value if isinstance(value := _plain(value), list) else [value]
    if not items:
        raise InputError(f"'{key}' has no value. Give it one, or several to sweep.")
    return items


def _plain(value: Any) -> Any:
    """Arrays, tuples and ranges as lists, which a config file can hold."""
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value
