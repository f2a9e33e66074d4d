"""Fully connected models."""

import math
from collections.abc import Sequence

from torch import nn

from unskew.models.zoo.parts import Norm, chain, dense_layers, he_normal


def logreg(input_shape: Sequence[int], num_classes: int) -> nn.Module:
    """Multinomial logistic regression."""
    return chain(dense_layers([math.prod(input_shape), num_classes]))


def mlp(input_shape: Sequence[int], num_classes: int, norm: Norm = "none") -> nn.Module:
    """GC-Fed's MLP: hidden layers of 512 and 256."""
    model = chain(dense_layers([math.prod(input_shape), 512, 256, num_classes], norm=norm))
    he_normal(model, (nn.Linear,), "fan_in")
    return model


def mlp_small(
    input_shape: Sequence[int], num_classes: int, norm: Norm = "none", dropout: float = 0
) -> nn.Module:
    """DH-Benchmark's MLP for tables: hidden layers of 32, 16 and 8."""
    widths = [math.prod(input_shape), 32, 16, 8, num_classes]
    model = chain(dense_layers(widths, dropout=dropout, norm=norm))
    for layer in model:
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=0.1)
            nn.init.constant_(layer.bias, 0.1)
    return model


def mlp_100(input_shape: Sequence[int], num_classes: int) -> nn.Module:
    """FedAMD's MLP: one hidden layer of 100."""
    return chain(dense_layers([math.prod(input_shape), 100, num_classes]))


def mlp_deep(input_shape: Sequence[int], num_classes: int, dropout: float = 0.1) -> nn.Module:
    """Stratify's MLP for tables: hidden layers of 128, 256, 128 and 64."""
    widths = [math.prod(input_shape), 128, 256, 128, 64, num_classes]
    return chain(dense_layers(widths, dropout=dropout))
