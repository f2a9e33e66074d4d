"""The plain reference: one site at a time, with every message passed through the codec."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from torch import Tensor

from unskew.core.codec import decode, encode
from unskew.core.streams import globals_restored
from unskew.core.tree import Tree, payload_bytes
from unskew.core.weights import Update
from unskew.data.federated import Split
from unskew.engines.hardware import exact_floats, set_threads, threads_restored
from unskew.engines.jobs import Order, Outcome, Share, SingleJob
from unskew.engines.lockstep import in_lockstep
from unskew.engines.simulator import Piece, Simulator
from unskew.training import joint
from unskew.training.runner import Runner


class SerialEngine(Simulator):
    sites_at_once = 1

    @contextmanager
    def running(self) -> Iterator[None]:
        with threads_restored(), exact_floats():
            set_threads(self.simulation.workers)
            yield

    def deliver(self, message: Tree) -> Tree:
        return decode(encode(message), self.device)

    def train(self, orders: list[Order]) -> dict[int, Outcome]:
        outcomes = {}
        for order in orders:
            entry = self.journal.enter(SingleJob(order, self.feeder))
            self.run_plainly(entry)
            outcomes.update(entry.job.outcomes())
        return outcomes

    def joint_gradients(self, shares: list[Share]) -> list[tuple[Update, float]]:
        """Each site runs its own pass on its own net, and they meet at every BatchNorm layer."""
        while len(self._site_runners) < len(shares):
            net = self.simulation.model.replica()
            self._site_runners.append(Runner(net, self.device, self.simulation.precision))
        passes = [
            partial(joint.site_gradient, runner, self.feeder, share.request, share.seed)
            for share, runner in zip(shares, self._site_runners, strict=False)
        ]
        with globals_restored(self.device):
            return in_lockstep(passes, self._serve)

    def predict(self, split: Split, pieces: list[Piece]) -> list[Tensor]:
        runner = self.plain_runner()
        return [runner.predict(weights, self.feeder.plain(split, rows)) for weights, rows in pieces]

    @cached_property
    def _site_runners(self) -> list[Runner]:
        return []

    def _serve(self, parts: list[Any]) -> list[Any]:
        whole = joint.combine([self.deliver(part) for part in parts])
        self.count_trip(payload_bytes(whole) * len(parts), payload_bytes(parts))
        return [self.deliver(whole) for _ in parts]
