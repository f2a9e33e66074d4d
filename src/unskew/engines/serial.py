"""The plain reference: one site at a time, with every message passed through the codec."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from unskew.core.codec import decode, encode
from unskew.core.tree import Tree
from unskew.data.federated import Split
from unskew.engines.hardware import exact_floats, threads
from unskew.engines.jobs import Order, Outcome, SingleJob
from unskew.engines.simulator import Piece, Simulator


class SerialEngine(Simulator):
    sites_at_once = 1

    @contextmanager
    def running(self) -> Iterator[None]:
        with threads(self.simulation.workers), exact_floats():
            yield

    def deliver(self, message: Tree) -> Tree:
        return decode(encode(message), self.device)

    def train(self, orders: list[Order]) -> dict[int, Outcome]:
        runner, outcomes = self.plain_runner(), {}
        for order in orders:
            entry = self.journal.enter(SingleJob(order, self.feeder))
            while entry.job.remaining:
                self.journal.run_slice(entry, runner)
            outcomes.update(entry.job.outcomes())
        return outcomes

    def predict(self, split: Split, pieces: list[Piece]) -> list[Tensor]:
        runner = self.plain_runner()
        return [runner.predict(weights, self.feeder.plain(split, rows)) for weights, rows in pieces]
