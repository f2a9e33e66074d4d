"""Some of a model's tensors, taken out by name and put back."""

from collections.abc import Container

import torch

from unskew.core.params import Params, layout_of
from unskew.core.weights import Weights

SECOND = "second model."  # before its tensors' names, where one vector holds two models


def names_of(weights: Weights) -> frozenset[str]:
    return frozenset((*weights.params.layout.names, *weights.buffers))


def taken(params: Params, names: Container[str]) -> Params:
    if all(name in names for name in params.layout.names):
        return params
    kept = {name: tensor for name, tensor in params.named().items() if name in names}
    return Params.of(kept) if kept else Params(params.flat[:0], layout_of((), ()))


def put(params: Params, some: Params) -> Params:
    """`params`, with the tensors that `some` has in place of its own."""
    if some.layout is params.layout:
        return some
    tensors = params.named() | some.named() if some.layout.names else params.named()
    return params.like(torch.cat([tensor.reshape(-1) for tensor in tensors.values()]))


def only(weights: Weights, names: Container[str]) -> Weights:
    buffers = {name: buffer for name, buffer in weights.buffers.items() if name in names}
    return Weights(taken(weights.params, names), buffers)


def without(weights: Weights, names: frozenset[str]) -> Weights:
    return only(weights, names_of(weights) - names)


def merged(weights: Weights, some: Weights) -> Weights:
    """`weights`, with the tensors that `some` has in place of its own."""
    return Weights(put(weights.params, some.params), weights.buffers | some.buffers)
