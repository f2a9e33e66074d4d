"""Servers that treat the mean update as a gradient, and keep an optimiser for it."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from unskew.core.errors import InputError
from unskew.core.params import Params
from unskew.core.tree import record
from unskew.core.weights import Weights
from unskew.federation.server import Federation
from unskew.federation.tuned import Tuned
from unskew.methods.fedavg import FedAvg


@record(tag="methods.FedAvgMState")
class FedAvgMState:
    model: Weights
    momentum: Params


class FedAvgM(FedAvg):
    """FedAvg with momentum at the server."""

    paper = "Hsu, Qi and Brown, 2019, arXiv:1909.06335"
    fills = ("optimiser",)
    sum_only = True
    epsilon_units = ("row", "site")

    server_momentum: Annotated[float, Tuned(0.5, 0.97)] = Field(0.9, ge=0, lt=1)
    """How much of its last move the server keeps."""
    server_lr: PositiveFloat = 1.0
    """Scales the server's move."""
    nesterov: bool = False
    """Use Nesterov's momentum."""

    def start(self, fed: Federation) -> FedAvgMState:
        return FedAvgMState(fed.initial, fed.initial.params.zeros())

    def round(self, state: FedAvgMState, fed: Federation) -> FedAvgMState:
        mean = self.mean_update(state.model, fed)
        momentum = mean.params.add(state.momentum, self.server_momentum)
        move = mean.params.add(momentum, self.server_momentum) if self.nesterov else momentum
        return FedAvgMState(state.model + mean.with_params(self.server_lr * move), momentum)


@record(tag="methods.FedAdamState")
class FedAdamState:
    model: Weights
    m: Params
    v: Params
    steps: int = 0


class FedAdam(FedAvg):
    """The server takes Adam's steps along the mean update."""

    paper = "Reddi et al., 2021, arXiv:2003.00295"
    fills = ("optimiser",)
    sum_only = True
    epsilon_units = ("row", "site")

    server_lr: Annotated[PositiveFloat, Tuned(0.03, 0.003)] = 0.01
    """The server's learning rate."""
    beta1: float = Field(0.9, ge=0, lt=1)
    """Decay of the mean of the updates."""
    beta2: float = Field(0.99, ge=0, le=1)
    """Decay of the mean of their squares."""
    tau: PositiveFloat = 0.001
    """Added to the root of that mean. Larger is less adaptive."""
    bias_correction: bool = False
    """Correct both means for starting at zero."""

    def check(self, fed: Federation) -> None:
        if self.bias_correction and self.beta2 == 1:
            raise InputError("With beta2=1, bias_correction would stop every step. Lower beta2.")

    def start(self, fed: Federation) -> FedAdamState:
        return FedAdamState(fed.initial, fed.initial.params.zeros(), fed.initial.params.zeros())

    def round(self, state: FedAdamState, fed: Federation) -> FedAdamState:
        mean, steps, rate = self.mean_update(state.model, fed), state.steps + 1, self.server_lr
        m = self.beta1 * state.m + (1 - self.beta1) * mean.params
        v = self.second_moment(state.v, mean.params**2)
        if self.bias_correction:
            rate *= (1 - self.beta2**steps) ** 0.5 / (1 - self.beta1**steps)
        move = rate * m / (v**0.5 + self.tau)
        return FedAdamState(state.model + mean.with_params(move), m, v, steps)

    def second_moment(self, v: Params, square: Params) -> Params:
        return self.beta2 * v + (1 - self.beta2) * square


class FedYogi(FedAdam):
    """As fedadam, with a mean of squares that changes by addition, and so more slowly."""

    epsilon_units = ("row", "site")

    def second_moment(self, v: Params, square: Params) -> Params:
        return v - (1 - self.beta2) * square * (v - square).flat.sign()


class FedAdagrad(FedAdam):
    """As fedadam, with the squares summed over all the rounds."""

    epsilon_units = ("row", "site")

    server_lr: Annotated[PositiveFloat, Tuned(0.1, 0.01)] = 0.03
    """The server's learning rate."""
    beta1: float = Field(0, ge=0, lt=1)
    """Decay of the mean of the updates."""
    beta2: float = Field(0.99, ge=0, le=1)
    """Read by bias_correction alone."""

    def second_moment(self, v: Params, square: Params) -> Params:
        return v + square
