"""Pieces that the architectures share."""

import math
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Literal

from torch import nn

from unskew.core.errors import InputError

Norm = Literal["none", "batch", "group"]
Named = tuple[str, nn.Module]

MOST_GROUPS = 32


def chain(layers: Iterable[Named]) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def norm_layers(name: str, norm: Norm, channels: int, spatial: bool = True) -> list[Named]:
    if norm == "none":
        return []
    if norm == "batch":
        return [(name, nn.BatchNorm2d(channels) if spatial else nn.BatchNorm1d(channels))]
    # Two channels a group at least: a group of one value would always normalise to zero.
    groups = max(g for g in range(1, min(MOST_GROUPS, channels // 2) + 1) if channels % g == 0)
    return [(name, nn.GroupNorm(groups if spatial else 1, channels))]


def dense_layers(
    widths: Sequence[int],
    activation: type[nn.Module] = nn.ReLU,
    dropout: float = 0,
    norm: Norm = "none",
) -> list[Named]:
    """Flatten, then `fc1`, `fc2`, ... through `widths`, which runs from inputs to classes."""
    layers: list[Named] = [("flatten", nn.Flatten())]
    for number in range(1, len(widths)):
        layers.append((f"fc{number}", nn.Linear(widths[number - 1], widths[number])))
        if number < len(widths) - 1:
            layers += norm_layers(f"fc{number}_norm", norm, widths[number], spatial=False)
            layers.append((f"fc{number}_activation", activation()))
            if dropout:
                layers.append((f"fc{number}_dropout", nn.Dropout(dropout)))
    return layers


def he_normal(model: nn.Module, kinds: tuple[type, ...], fan: Literal["fan_in", "fan_out"]) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and isinstance(layer, kinds):
            nn.init.kaiming_normal_(layer.weight, mode=fan, nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class ConvStack:
    """Builds `conv1`, `conv2`, ... while tracking the size, so that small images fit too."""

    def __init__(self, input_shape: Sequence[int], norm: Norm = "none") -> None:
        self.channels, *self.sides = image_shape(input_shape)
        self.layers: list[Named] = []
        self._norm = norm
        self._convolutions = 0

    @property
    def size(self) -> int:
        return self.channels * math.prod(self.sides)

    def conv(self, channels: int, kernel: int = 3, padding: int = 1) -> "ConvStack":
        if min(self.sides) + 2 * padding < 2 * kernel - 1:  # too little of the image would be left
            padding = kernel // 2
        self._convolutions += 1
        name = f"conv{self._convolutions}"
        self.layers.append((name, nn.Conv2d(self.channels, channels, kernel, padding=padding)))
        self.layers += norm_layers(f"{name}_norm", self._norm, channels)
        self.channels = channels
        self.sides = [side + 2 * padding - kernel + 1 for side in self.sides]
        return self

    def pool(self, window: int = 2) -> "ConvStack":
        if min(self.sides) < window:
            return self
        self.sides = [(side - window) // 2 + 1 for side in self.sides]
        return self.then(nn.MaxPool2d(window, stride=2))

    def relu(self) -> "ConvStack":
        return self.then(nn.ReLU())

    def then(self, layer: nn.Module) -> "ConvStack":
        self.layers.append((f"{type(layer).__name__.lower()}{len(self.layers)}", layer))
        return self


def image_shape(input_shape: Sequence[int]) -> Sequence[int]:
    if len(input_shape) != 3:
        raise InputError(
            f"This model takes images of shape (channels, height, width), and the data's rows have "
            f"shape {tuple(input_shape)}. Choose --model logreg, mlp or mlp-small."
        )
    return input_shape
