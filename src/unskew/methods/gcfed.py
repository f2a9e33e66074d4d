"""Gradient centralization: at the sites, at the server, and GC-Fed's hybrid of the two."""

import math
from collections.abc import Container, Sequence
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from unskew.core.errors import InputError, listed
from unskew.core.params import Params
from unskew.core.weights import Weights
from unskew.federation.server import Federation
from unskew.methods.fedavg import FedAvg
from unskew.models.architecture import Architecture
from unskew.training.step import Step

PAPER = "Seo, Catak, Rong, Hong and Kim, 2026, arXiv:2503.13180"


def centralize(params: Params, only: Container[str] | None = None) -> Params:
    """Subtract each output unit's mean from its weights, and a vector's mean from the vector."""

    def centred(name: str, tensor: Tensor) -> Tensor:
        slices = tensor.flatten(1) if tensor.ndim > 1 else tensor.reshape(1, -1)
        if slices.shape[1] == 1 or (only is not None and name not in only):
            return tensor  # centring a slice of one value would freeze it
        return slices - slices.mean(1, keepdim=True)

    return params.map(centred)


class LocalGC(FedAvg):
    """FedAvg with every local gradient centralized."""

    paper = PAPER
    fills = ("transform",)
    epsilon_units = ("row", "site")

    def direction(self, step: Step) -> Params:
        return centralize(step.gradient())


class GlobalGC(FedAvg):
    """FedAvg with the averaged update centralized."""

    paper = PAPER
    sum_only = True
    epsilon_units = ("row", "site")
    fills: ClassVar[tuple[str, ...]] = ("filter",)

    def round(self, model: Weights, fed: Federation) -> Weights:
        mean = self.mean_update(model, fed)
        return model + mean.with_params(centralize(mean.params))


class GCFed(GlobalGC):
    """Sites centralize the gradients of all but the classifier; the server, the whole update."""

    fills = ("transform", "filter")
    sum_only = True
    epsilon_units = ("row", "site")

    gc_target_layer: str = ""
    """Sites leave alone the tensors whose names contain this. Default: the last linear layer."""
    gc_layer_lambda: float | None = Field(None, ge=0, le=1)
    """Without a target, sites centralize this share of the tensors, from the first."""

    def check(self, fed: Federation) -> None:
        names, target = fed.initial.params.layout.names, self.gc_target_layer
        if target and not any(target in name for name in names):
            raise InputError(
                f"gc_target_layer '{target}' is in no trainable tensor's name. Choose from the "
                f"model's: {listed(reversed(names), 8)}."
            )
        if not target and self.gc_layer_lambda is None and not fed.architecture.linear_layers:
            raise InputError("The model has no nn.Linear. Name its classifier in gc_target_layer.")

    def local_set(self, names: Sequence[str], architecture: Architecture) -> Sequence[str]:
        if self.gc_target_layer:
            return [name for name in names if self.gc_target_layer not in name]
        if self.gc_layer_lambda is not None:
            return names[: math.floor(len(names) * self.gc_layer_lambda)]
        return [name for name in names if name not in architecture.classifier]

    def direction(self, step: Step) -> Params:
        return centralize(
            step.gradient(), self.local_set(step.params.layout.names, step.architecture)
        )
