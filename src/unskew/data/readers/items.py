"""One item of a torch data set, as the values of its inputs and the facts that go with them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from unskew.core.errors import InputError, listed
from unskew.core.input_parts import InputPart
from unskew.data.large_numbers import EXACT_IN_FLOATS

LABEL_KEYS = ("label", "labels", "target", "y")
FACT_KEYS = ("client", "domain", "group")
FORMS = (
    "Give (input, label), (inputs, label) with a tuple or dict of inputs, or a dict with the key "
    "'label'."
)


@dataclass(frozen=True)
class Item:
    inputs: dict[str | int, np.ndarray]  # by name or by place
    facts: dict[str, Any]  # under the names of the array format
    skipped: tuple[str, ...] = ()  # the keys of a dict that hold no numbers

    @property
    def parts(self) -> tuple[InputPart, ...]:
        """Empty for a plain tensor."""
        if list(self.inputs) == [0]:
            return ()
        return tuple(
            InputPart(key if isinstance(key, str) else None, value.shape, _kind(value))
            for key, value in self.inputs.items()
        )

    @property
    def form(self) -> dict[str | int, tuple[Any, ...]]:
        return {key: (value.shape, _kind(value)) for key, value in self.inputs.items()}

    def describe(self) -> str:
        return ", ".join(
            f"{kind} of shape {shape}" + f" under '{key}'" * isinstance(key, str)
            for key, (shape, kind) in self.form.items()
        )


def as_numpy(value: Any) -> Any:
    return value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value


def as_inputs(x: np.ndarray) -> np.ndarray:
    """Rows as they are stored: images of bytes with their channels first, other integers as int64."""
    if x.dtype == np.uint8 and x.ndim == 3:
        return x[:, None]
    if x.dtype == np.uint8 and x.ndim == 4:
        channels_last = x.shape[3] in (1, 3, 4) and x.shape[1] not in (1, 3, 4)
        return np.ascontiguousarray(x.transpose(0, 3, 1, 2)) if channels_last else x
    if x.dtype == np.uint64 and x.size and x.max() > np.iinfo(np.int64).max:
        raise InputError("The inputs hold whole numbers beyond int64. Number those from 0.")
    x = x.astype(x.dtype.newbyteorder("=") if x.dtype.kind == "f" else np.int64, copy=False)
    return x[:, None] if x.ndim == 1 else x


def check_same_parts(
    first: tuple[InputPart, ...], other: tuple[InputPart, ...], first_name: str, other_name: str
) -> None:
    """The name of a lone input does not matter."""
    if list(map(vars, first)) != list(map(vars, other)) and max(len(first), len(other)) > 1:
        own, theirs = (
            listed((f"{p.name or 'a tensor'} ({p.kind} {p.shape})" for p in parts), 8)
            or "one tensor"
            for parts in (first, other)
        )
        raise InputError(
            f"The inputs of {first_name} are {own}, but those of {other_name} are {theirs}. Give "
            "both the same, in the same order."
        )


def read_item(item: Any, like: tuple[InputPart, ...] | None = None) -> Item:
    """Where a trained model's inputs are `like` these, the label may be absent."""
    labelled = like is None
    if isinstance(item, Mapping):
        keys = [key for key in LABEL_KEYS if key in item]
        if labelled and len(keys) != 1:
            raise InputError(
                f"Its keys are {listed(map(str, item), 8)}. The label must be under one, and only "
                f"one, of {listed(LABEL_KEYS)}."
            )
        facts = {key: item[key] for key in FACT_KEYS if key in item}
        inputs = {key: value for key, value in item.items() if key not in (*keys, *facts)}
        only, *more = inputs.values() or [None]
        given = only if isinstance(only, Mapping | tuple) and not more else inputs
        return _item(given, facts | ({"y": item[keys[0]]} if keys else {}))
    is_sequence = isinstance(item, tuple | list)
    if not labelled and (not is_sequence or _is_only_inputs(item, like or ())):
        return _item(item, {})
    if not is_sequence or len(item) < 2:
        raise InputError(f"It is a {type(item).__name__} without a label. {FORMS}")
    return _item(item[0] if len(item) == 2 else tuple(item[:-1]), {"y": item[-1]})


def _is_only_inputs(item: Any, parts: tuple[InputPart, ...]) -> bool:
    return len(item) == max(len(parts), 1) and not isinstance(item[0], tuple | Mapping)


def _item(given: Any, facts: dict[str, Any]) -> Item:
    if isinstance(given, Mapping):
        values: dict[Any, Any] = {str(key): value for key, value in given.items()}
    elif isinstance(given, tuple | list) and any(_is_array(value, given) for value in given):
        values = dict(enumerate(given))
    else:
        values = {0: given}
    arrays = {key: _numbers(value) for key, value in values.items()}
    inputs = {key: array for key, array in arrays.items() if array is not None}
    skipped = [key for key in arrays if key not in inputs]
    if not inputs or any(isinstance(key, int) for key in skipped):
        kind = type(values[skipped[0]]).__name__ if skipped else "label"
        raise InputError(
            f"It holds a {kind} where numbers of one shape should be. Turn each input into a "
            "tensor in __getitem__, and text into tokens."
        )
    return Item(inputs, {k: np.array(as_numpy(v)) for k, v in facts.items()}, tuple(skipped))


def _is_array(value: Any, among: Any) -> bool:
    """A list of numbers, or of such lists, is one input."""
    if isinstance(value, list):
        return isinstance(among, tuple)
    return np.ndim(as_numpy(value)) > 0


def _numbers(value: Any) -> np.ndarray | None:
    try:
        array = np.array(as_numpy(value))  # a copy, as a data set may fill one buffer again
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _kind(array: np.ndarray) -> Any:
    if array.dtype.kind == "f":
        return "float"
    return array.dtype.name if array.dtype.name in ("uint8", "bool") else "int64"


def joined(item: Item) -> np.ndarray:
    """A lone input as it is, or several end to end."""
    arrays = list(item.inputs.values())
    if len(arrays) == 1:
        return arrays[0]
    whole = [array for array in arrays if array.dtype.kind != "f"]
    if len(whole) == len(arrays):
        return np.concatenate(arrays, axis=None, dtype=np.int64, casting="unsafe")
    if any(
        array.size and np.abs(array.astype(np.int64)).max() > EXACT_IN_FLOATS for array in whole
    ):
        raise InputError(
            f"It has floats and also whole numbers above {EXACT_IN_FLOATS:,}, which would be "
            "rounded. Number those from 0."
        )
    dtype = np.result_type(np.float32, *(a.dtype for a in arrays if a.dtype.kind == "f"))
    return np.concatenate(arrays, axis=None, dtype=dtype, casting="unsafe")
