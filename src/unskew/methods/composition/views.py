"""Showing a part what it would see on its own."""

import copy
from dataclasses import replace
from typing import Any, TypeVar

from unskew.core.errors import InputError
from unskew.core.tree import Tree
from unskew.core.weights import Weights

T = TypeVar("T")


def viewed(original: T, **changes: Any) -> T:
    """A shallow copy of a step, a federation or a method, with some attributes replaced."""
    view = copy.copy(original)
    vars(view).update(changes)
    return view


def model_in(state: Tree) -> Weights:
    """The model from which a server's next round starts."""
    if isinstance(state, Weights):
        return state
    model = state.get("model") if isinstance(state, dict) else getattr(state, "model", None)
    if not isinstance(model, Weights):
        raise InputError(
            f"A composed part's state is a {type(state).__name__} without a 'model'. Keep the "
            "global Weights under that name."
        )
    return model


def with_model(state: Tree, model: Weights) -> Tree:
    if model_in(state) is state:
        return model
    return state | {"model": model} if isinstance(state, dict) else replace(state, model=model)
