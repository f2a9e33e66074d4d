"""Running a net with the faster kernels, for one client or for a stack."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unskew.core.params import Params
from unskew.executors.batched.kernels import Kernels
from unskew.executors.batched.lanes import Lanes
from unskew.executors.batched.native.conv_pool import Libraries
from unskew.executors.batched.native.winograd import WinogradKernels
from unskew.executors.batched.stack_kernels import StackKernels
from unskew.models.functional import FunctionalModule
from unskew.training.config import TrainConfig
from unskew.training.optimizers import OptimizerState
from unskew.training.runner import ModelRunner, Tracked

FEW_THREADS = 4  # the compiled kernel uses one core, and more than this would beat it


class KernelRunner(ModelRunner):
    """It leaves the global generators alone, so several can run side by side."""

    def __init__(
        self,
        net: FunctionalModule,
        device: torch.device,
        precision: str,
        libraries: Libraries,
        winograd: WinogradKernels,
    ) -> None:
        super().__init__(net, device, precision)
        self.libraries, self._winograd = libraries, winograd

    def begin_step(self, seeds: Sequence[int]) -> None:
        self.seeds = seeds

    def mode(self) -> Kernels:
        libraries = self.libraries if torch.get_num_threads() <= FEW_THREADS else {}
        return Kernels(self.seeds, libraries, self._winograd)

    def descend(
        self, training: TrainConfig, params: Tensor, direction: Tensor, moments: OptimizerState
    ) -> None:
        if training.optimizer != "sgd" or self.device.type == "mps":
            super().descend(training, params, direction, moments)
            return
        # Called directly: torch.optim takes over a second to import what it does not need here.
        torch._fused_sgd_(
            [params],
            [direction.to(params.dtype).contiguous()],
            list(moments.slots),
            weight_decay=training.weight_decay,
            momentum=training.momentum,
            lr=training.lr,
            dampening=0,
            nesterov=False,
            maximize=False,
            is_first_step=False,
        )


class StackRunner(ModelRunner):
    """Lives inside one `vmap`. Lanes are independent, so one backward pass serves them all."""

    def __init__(self, runner: ModelRunner, seeds: Sequence[int]) -> None:
        super().__init__(runner.net, runner.device, runner.precision)
        self.seeds = seeds
        self._libraries = runner.libraries if isinstance(runner, KernelRunner) else {}
        self._lanes = Lanes(len(seeds))

    def mode(self) -> Kernels:
        return StackKernels(self.seeds, self._libraries, self._lanes)

    def track(self, params: Params) -> Tracked:
        lanes = self._lanes
        stacked = params.like(lanes.stacked(params.flat))
        with lanes.outside():
            _, tensors, leaf = super().track(stacked)
        return Tracked(params.like(lanes.each(leaf)), list(map(lanes.each, tensors)), leaf)

    def gradient(self, loss: Tensor, tracked: Tracked) -> Params:
        losses = self._lanes.stacked(loss)
        with self._lanes.outside():
            (gradient,) = torch.autograd.grad(losses.sum(), tracked.leaf)
        return tracked.params.like(self._lanes.each(gradient))
