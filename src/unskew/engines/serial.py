"""The plain reference: one site at a time, with every message passed through the codec."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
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
        runners = zip(shares, self._site_runners, strict=False)
        with globals_restored(self.device):
            return in_lockstep([partial(self._site_pass, *pair) for pair in runners], self._serve)

    def predict(self, split: Split, pieces: list[Piece]) -> list[Tensor]:
        runner = self.plain_runner()
        return [runner.predict(weights, self.feeder.plain(split, rows)) for weights, rows in pieces]

    @cached_property
    def _site_runners(self) -> list[Runner]:
        return []

    def _site_pass(
        self, share: Share, runner: Runner, exchange: joint.Exchange
    ) -> tuple[Update, float]:
        runner.begin_step([share.seed])
        mode = runner.mode()
        mode.replacements[F.batch_norm] = partial(joint.shared_batch_norm, exchange)
        x, y = self.feeder.batch(share.request.rows, share.seed)
        # On a GPU the backward pass would move to a thread that all the sites share.
        with torch.autograd.set_multithreading_enabled(False):
            return joint.summed_gradient(runner, share.request.weights, x, y, mode)

    def _serve(self, parts: list[Any]) -> list[Any]:
        whole = joint.combine([self.deliver(part) for part in parts])
        self.cost.round_trips += 1
        self.cost.bytes_up += payload_bytes(parts)
        self.cost.bytes_down += payload_bytes(whole) * len(parts)
        return [self.deliver(whole) for _ in parts]
