"""Running a net with the faster kernels, for one client or for a stack."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from unskew.core.params import Params
from unskew.engines.tuned.kernels import Kernels
from unskew.engines.tuned.lanes import Lanes
from unskew.engines.tuned.native.conv_pool import Libraries
from unskew.engines.tuned.stack_kernels import StackKernels
from unskew.models.net import Net
from unskew.training.optimisers import Moments
from unskew.training.options import Training
from unskew.training.runner import Runner

FEW_THREADS = 4  # the compiled kernel uses one core, and more than this would beat it


class TunedRunner(Runner):
    """It leaves the global generators alone, so several can run side by side."""

    def __init__(
        self, net: Net, device: torch.device, precision: str, libraries: Libraries
    ) -> None:
        super().__init__(net, device, precision)
        self.libraries = libraries

    def begin_step(self, seeds: Sequence[int]) -> None:
        self.seeds = seeds

    def mode(self) -> Kernels:
        return Kernels(self.seeds, self.libraries if torch.get_num_threads() <= FEW_THREADS else {})

    def descend(
        self, training: Training, params: Tensor, direction: Tensor, moments: Moments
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


class StackRunner(Runner):
    """Lives inside one `vmap`. Lanes are independent, so one backward pass serves them all."""

    def __init__(self, host: Runner, seeds: Sequence[int]) -> None:
        super().__init__(host.net, host.device, host.precision)
        self.seeds = seeds
        self._libraries = host.libraries if isinstance(host, TunedRunner) else {}
        self._lanes = Lanes(len(seeds))

    def mode(self) -> Kernels:
        return StackKernels(self.seeds, self._libraries, self._lanes)

    def differentiate(self, loss: Callable[[Params, list[Tensor]], Tensor], at: Params) -> Params:
        lanes = self._lanes
        stacked = lanes.stacked(at.flat)
        with torch.enable_grad():
            with lanes.outside():
                leaf = stacked.detach().requires_grad_()
                tensors = at.layout.views(leaf)
            value = loss(at.like(lanes.each(leaf)), list(map(lanes.each, tensors)))
            values = lanes.stacked(value)
            with lanes.outside():
                (gradient,) = torch.autograd.grad(values.sum(), leaf)
        return at.like(lanes.each(gradient))
