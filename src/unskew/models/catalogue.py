"""Models by name."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import nn

from unskew.core import plugins
from unskew.core.errors import InputError, listed, unknown
from unskew.models.zoo import convolutional, dense, residual, vgg

Factory = Callable[..., nn.Module]

_FACTORIES: tuple[Factory, ...] = (
    dense.logreg,
    dense.mlp,
    dense.mlp_small,
    dense.mlp_100,
    dense.mlp_deep,
    convolutional.cnn,
    convolutional.simple_cnn,
    convolutional.lenet,
    convolutional.cnn_dropout,
    convolutional.cnn_emnist,
    convolutional.cnn_pacs,
    convolutional.cnn_10,
    convolutional.cnn_100,
    convolutional.alexnet_fedamd,
    vgg.vgg9_small,
    vgg.vgg11,
    vgg.vgg11_small,
    vgg.vgg16_small,
    vgg.vgg_fedamd,
    residual.resnet9,
    residual.resnet18,
    residual.resnet18_imagenet,
    residual.resnet50,
    residual.resnet18_fedamd,
    residual.resnet34_fedamd,
    residual.resnet50_fedamd,
    residual.resnet101_fedamd,
    residual.resnet152_fedamd,
)
MODELS = {factory.__name__.replace("_", "-"): factory for factory in _FACTORIES}
SMALLEST_CONVOLVED_SIDE = 16


def default_model(input_shape: Sequence[int]) -> str:
    is_picture = len(input_shape) == 3 and min(input_shape[1:]) >= SMALLEST_CONVOLVED_SIDE
    return "simple-cnn" if is_picture else "mlp-100"


def find_model(name: str) -> Factory:
    if plugins.is_reference(name):
        return plugins.load(name, "model")
    if name not in MODELS:
        raise unknown("model", name, MODELS, "For your own, write FILE.py:FUNC.")
    return MODELS[name]


def choices_of(factory: Factory) -> dict[str, Any]:
    """The options that a factory takes after the shape and the class count, with their defaults."""
    extras = list(inspect.signature(factory).parameters.values())[2:]
    return {extra.name: extra.default for extra in extras}


def with_choices(factory: Factory, name: str, **choices: Any) -> Factory:
    given = {key: value for key, value in choices.items() if value is not None}
    for key in given:
        if key not in choices_of(factory):
            others = listed((n for n, other in MODELS.items() if key in choices_of(other)), 12)
            raise InputError(
                f"The model {name} has no choice of {key}. Drop --{key}, or use {others}."
            )
    return partial(factory, **given)
