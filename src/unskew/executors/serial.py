"""The plain reference: one site at a time, with every message passed through the codec."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from torch import Tensor

from unskew.core.codec import decode, encode
from unskew.core.errors import InputError
from unskew.core.lockstep import in_lockstep
from unskew.core.streams import globals_restored
from unskew.core.tree import Tree, payload_bytes
from unskew.core.weights import Update
from unskew.data.federated import Split
from unskew.executors.base import Executor, ModelRows
from unskew.executors.batched.fused import fused_gradients
from unskew.executors.hardware import exact_floats, set_threads, threads_restored
from unskew.executors.jobs import FitResult, FitSpec, JointPart
from unskew.federation.cost import Cost
from unskew.training import joint
from unskew.training.runner import ModelRunner


class SerialExecutor(Executor):
    @contextmanager
    def running(self) -> Iterator[None]:
        with threads_restored(), exact_floats():
            set_threads(self.setup.workers)
            yield

    def deliver(self, message: Tree) -> Tree:
        return decode(encode(message), self.device)

    def fit(self, specs: list[FitSpec]) -> dict[int, FitResult]:
        return self.fit_plainly(specs)

    def joint_gradients(self, parts: list[JointPart], cost: Cost) -> list[tuple[Update, float]]:
        """Each site runs its own pass on its own net, and they meet at every BatchNorm layer."""
        if self.context.architecture.tied_to_python:  # there can be only the one net
            self.count_exchanges(len(parts), cost)
            with globals_restored(self.device):
                return fused_gradients(parts, self.loader, self.plain_runner())
        while len(self._site_runners) < len(parts):
            net = self.setup.model.replica()
            self._site_runners.append(ModelRunner(net, self.device, self.setup.precision))
        passes = [
            partial(joint.site_gradient, runner, self.loader, part.request, part.seed)
            for part, runner in zip(parts, self._site_runners, strict=False)
        ]
        with globals_restored(self.device):
            return in_lockstep(passes, partial(self._serve, cost, len(passes)))

    def predict(self, split: Split, batches: list[ModelRows]) -> list[Tensor]:
        return self.predict_plainly(split, batches)

    @cached_property
    def _site_runners(self) -> list[ModelRunner]:
        return []

    def _serve(self, cost: Cost, sites: int, parts: list[Any]) -> list[Any]:
        if len(parts) < sites:
            raise InputError(
                "The model ran different BatchNorm layers at different sites. Make its path "
                "independent of the rows, or use group norm."
            )
        whole = joint.combine([self.deliver(part) for part in parts])
        cost.count_trip(payload_bytes(whole) * len(parts), payload_bytes(parts))
        return [self.deliver(whole) for _ in parts]
