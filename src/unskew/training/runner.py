"""Running a net forward and backward, in the plain way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from unskew.core.params import Params
from unskew.core.streams import seed_for, seed_globals, torch_stream
from unskew.core.weights import Buffers, Update, Weights
from unskew.models.functional import FunctionalModule
from unskew.models.layers import Phase
from unskew.training.config import TrainConfig
from unskew.training.optimizers import OptimizerState, descend


def draw_mask(
    like: Tensor, shape: Sequence[int], keep: float, generator: torch.Generator
) -> Tensor:
    mask = torch.empty(shape, device=like.device).bernoulli_(keep, generator=generator)
    return mask.div_(keep).to(like.dtype)


class KeyedDropout(TorchFunctionMode):
    """Draws dropout masks from the step's own stream, whatever thread or stack runs the step."""

    def __init__(self, seeds: Sequence[int]) -> None:
        super().__init__()
        self._seeds = seeds
        self._generators: list[torch.Generator] = []
        self.replacements: dict[Any, Callable[..., Any]] = {
            F.dropout: self._dropout,
            F.dropout2d: self._dropout2d,
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.replacements.get(func, func)(*args, **(kwargs or {}))

    def masks(self, like: Tensor, shape: Sequence[int], keep: float) -> list[Tensor]:
        """One mask for each seed."""
        if not self._generators:
            self._generators = [torch_stream(seed, like.device) for seed in self._seeds]
        return [draw_mask(like, shape, keep, generator) for generator in self._generators]

    def mask(self, like: Tensor, shape: Sequence[int], keep: float) -> Tensor:
        return self.masks(like, shape, keep)[0]

    def _dropout(self, x: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
        return self._drop(x, x.shape, p if training else 0, inplace)

    def _dropout2d(self, x: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
        return self._drop(x, (*x.shape[:2], *[1] * (x.ndim - 2)), p if training else 0, inplace)

    def _drop(self, x: Tensor, shape: Sequence[int], p: float, inplace: bool) -> Tensor:
        if p == 0:
            return x
        mask = self.mask(x, shape, 1 - p) if p < 1 else 0
        return x.mul_(mask) if inplace else x * mask


class Tracked(NamedTuple):
    """Parameters that autograd follows, flat and as tensors, and the leaf behind both."""

    params: Params
    tensors: list[Tensor]
    leaf: Tensor


class ModelRunner:
    """One thread's net. Other randomness than dropout comes from seeded global generators."""

    def __init__(
        self, net: FunctionalModule, device: torch.device, precision: str = "fp32"
    ) -> None:
        self.net = net
        self.device = device
        self.precision = precision
        self.seeds: Sequence[int] = (0,)

    def begin_step(self, seeds: Sequence[int]) -> None:
        self.seeds = seeds
        seed_globals(seed_for(seeds[0], "rule"), self.device)

    def mode(self) -> KeyedDropout:
        """The context of one forward pass. Every pass of a step draws the same numbers."""
        seed_globals(seed_for(self.seeds[0], "model"), self.device)
        return KeyedDropout(self.seeds)

    def forward(
        self,
        parameters: Sequence[Tensor],
        buffers: Buffers,
        x: Tensor,
        phase: Phase,
        mode: TorchFunctionMode | None = None,
    ) -> tuple[Tensor, Buffers]:
        mixed = self.precision == "bf16"
        with torch.autocast(self.device.type, torch.bfloat16) if mixed else nullcontext():
            logits, buffers = self.net(parameters, buffers, x, phase, mode or self.mode())
        return logits.float() if mixed else logits, buffers

    def predict(self, weights: Weights, x: Tensor) -> Tensor:
        params = weights.params
        with torch.no_grad():
            return self.forward(params.layout.views(params.flat), weights.buffers, x, "eval")[0]

    def summed_gradient(
        self,
        weights: Weights,
        x: Tensor,
        y: Tensor,
        phase: Phase,
        mode: TorchFunctionMode | None = None,
    ) -> tuple[Update, float]:
        """The gradient of the summed loss with the buffers afterwards, and that sum."""
        with torch.enable_grad(), self.tracking(weights.params) as tracked:
            output, buffers = self.forward(tracked.tensors, weights.buffers, x, phase, mode)
            outcome = self.net.outcome
            loss = outcome.summed_loss(output, y)
            usual = loss if outcome.usual is outcome else outcome.usual.summed_loss(output, y)
            return Update(self.gradient(loss, tracked), buffers), usual.item()

    @contextmanager
    def tracking(self, params: Params) -> Iterator[Tracked]:
        """Track the net's parameters. A net that runs in place holds them until the block ends."""
        if not self.net.architecture.runs_in_place:
            yield self.track(params)
            return
        with self.net.holding(params.layout.views(params.flat)) as own:
            flat = torch.cat([weight.reshape(-1) for weight in own])
            yield Tracked(params.like(flat), own, flat)

    def track(self, params: Params) -> Tracked:
        leaf = params.flat.detach().requires_grad_()
        return Tracked(params.like(leaf), params.layout.views(leaf), leaf)

    def gradient(self, loss: Tensor, tracked: Tracked) -> Params:
        if self.net.are_own(tracked.tensors):
            return tracked.params.like(self.net.backward(loss))
        return tracked.params.like(torch.autograd.grad(loss, tracked.leaf)[0])

    def descend(
        self, training: TrainConfig, params: Tensor, direction: Tensor, moments: OptimizerState
    ) -> None:
        descend(training, params, direction, moments)
