"""A net from a preference over the sites to the weights of the run's model."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.core.params import Params

SLOPE = 0.2
EMBEDDING = 0.3  # the deviation of the first layer's weights
IMAGE_WIDTH, TABLE_WIDTH = 100, 50

Hypernetwork = dict[str, Tensor]


def new_hypernetwork(
    sites: int, target: Params, for_images: bool, width: int, rng: np.random.Generator
) -> Hypernetwork:
    """It starts out giving `target` for every preference, so the model's own start is kept."""
    net: Hypernetwork = {}

    def add(name: str, inputs: int, outputs: int, deviation: float) -> None:
        weight = torch.from_numpy(rng.normal(0, deviation, (outputs, inputs)))
        net[f"{name}.weight"] = weight.to(target.flat)
        net[f"{name}.bias"] = target.flat.new_zeros(outputs)

    widths = [sites, IMAGE_WIDTH, *[IMAGE_WIDTH] * for_images, width]
    for number, (inputs, outputs) in enumerate(pairwise(widths)):
        # The first layer is an embedding of the sites, which must be told apart from step one.
        add(f"trunk {number}", inputs, outputs, math.sqrt(2 / inputs) if number else EMBEDDING)
    for number, tensor in enumerate(target.named().values()):
        if for_images:
            add(f"neck {number}", width, width, math.sqrt(1 / width))
        net[f"head {number}.weight"] = tensor.new_zeros(tensor.numel(), width)
        net[f"head {number}.bias"] = tensor.flatten().clone()
    return net


def generate(net: Mapping[str, Tensor], preferences: Tensor) -> Tensor:
    """The flat weights for each row of `preferences`."""

    def layer(name: str, x: Tensor) -> Tensor:
        return F.linear(x, net[f"{name}.weight"], net[f"{name}.bias"])

    def count(kind: str) -> int:
        return sum(name.startswith(kind) for name in net) // 2

    x, parts = layer("trunk 0", preferences), []
    for number in range(1, count("trunk")):
        x = layer(f"trunk {number}", F.leaky_relu(x, SLOPE))
    for number in range(count("head")):
        features = layer(f"neck {number}", x) if f"neck {number}.bias" in net else x
        parts.append(layer(f"head {number}", F.leaky_relu(features, SLOPE)))
    return torch.cat(parts, -1)
