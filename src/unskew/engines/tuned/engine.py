"""The default engine."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property

import torch
from torch import Tensor

from unskew.core.params import Params
from unskew.core.streams import globals_restored
from unskew.core.tree import Tree
from unskew.core.weights import Update
from unskew.data.federated import Split
from unskew.engines.hardware import (
    exact_floats,
    freed_memory_kept,
    old_objects_unscanned,
    set_threads,
    threads_restored,
)
from unskew.engines.jobs import Job, Order, Outcome, Share, SingleJob
from unskew.engines.journal import Entry
from unskew.engines.simulator import Piece, Simulator
from unskew.engines.tuned.fused import fused_gradients
from unskew.engines.tuned.native.conv_pool import Libraries, libraries_for
from unskew.engines.tuned.planning import alike, balanced, name_of, shape_for, worth_splitting
from unskew.engines.tuned.runner import TunedRunner
from unskew.engines.tuned.stack import StackJob
from unskew.engines.tuned.trial import PLAIN, STACKED, TRIAL_ROWS, fastest_path
from unskew.engines.tuned.workers import Workers
from unskew.training.joint import exchange_cost
from unskew.training.requests import Fit
from unskew.training.runner import Runner
from unskew.training.step import Rule, Step, supervised

CPU_WAVE_BYTES, GPU_WAVE_BYTES = 2**29, 2**30
COPIES_PER_SITE = 8  # weights, moments, the update, and a method's own vectors
MOST_SITES_AT_ONCE = 1024


class TunedEngine(Simulator):
    """Messages pass by reference, and a cohort's fits run together."""

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.tuned_process(), old_objects_unscanned(), closing(self._workers):
            yield

    @contextmanager
    def tuned_process(self) -> Iterator[None]:
        with threads_restored(), exact_floats(), freed_memory_kept():
            yield

    def begin_round(self, index: int, part: int = 0) -> None:
        set_threads(1)  # so that the server's sums do not depend on whether the run was resumed
        super().begin_round(index, part)

    def deliver(self, message: Tree) -> Tree:
        return message

    @cached_property
    def sites_at_once(self) -> int:
        room = CPU_WAVE_BYTES if self.device.type == "cpu" else GPU_WAVE_BYTES
        fitting = room // (COPIES_PER_SITE * self.setting.initial.params.flat.nbytes)
        return max(min(fitting, MOST_SITES_AT_ONCE), self._workers.most_threads)

    def train(self, orders: list[Order]) -> dict[int, Outcome]:
        shared: list[Entry] = []
        alone: list[Entry] = []
        for group in alike(orders):
            path = self.path_for(group[0])
            (alone if path == PLAIN else shared).extend(
                map(self.journal.enter, self._jobs(group, path))
            )
        rows = sum(len(order.batches[0]) for order in orders)
        split = worth_splitting(self.setting, rows)
        self._workers.run(shared, lambda entry: entry.job.remaining, self.journal.run_slice, split)
        for entry in alone:
            set_threads(self._workers.cores)
            self.run_plainly(entry)
        return {site: end for entry in shared + alone for site, end in entry.job.outcomes().items()}

    def joint_gradients(self, shares: list[Share]) -> list[tuple[Update, float]]:
        """It counts the exchanges that the sites would have made."""
        trips, size = self._exchange_cost
        self.cost.round_trips += trips
        self.cost.bytes_up += size * len(shares)
        self.cost.bytes_down += size * len(shares)
        path = self.plans.get(supervised.__name__) or self.path_for(self._sample_order(supervised))
        rows = sum(len(share.request.rows) for share in shares)
        set_threads(self._workers.cores if worth_splitting(self.setting, rows) else 1)
        if path != PLAIN:
            return fused_gradients(shares, self.feeder, self._workers.runner())
        with globals_restored(self.device):
            return fused_gradients(shares, self.feeder, self.plain_runner())

    def predict(self, split: Split, pieces: list[Piece]) -> list[Tensor]:
        logits: dict[int, Tensor] = {}

        def score(number: int, runner: Runner) -> None:
            self.journal.check_stop()
            weights, rows = pieces[number]
            runner.begin_step([0])
            logits[number] = runner.predict(weights, self.feeder.plain(split, rows))

        numbers = range(len(pieces))
        if self._scoring_path == PLAIN:
            set_threads(self._workers.cores)
            for number in numbers:
                score(number, self.plain_runner())
        else:
            split_operations = worth_splitting(self.setting, sum(len(rows) for _, rows in pieces))
            self._workers.run(numbers, lambda number: number not in logits, score, split_operations)
        return [logits[number] for number in numbers]

    @cached_property
    def _workers(self) -> Workers:
        model, cores = self.simulation.model, self.simulation.workers
        return Workers(
            cores,
            cores if self.device.type == "cpu" else 1,
            lambda: TunedRunner(
                model.replica(), self.device, self.simulation.precision, self._libraries
            ),
        )

    @cached_property
    def _libraries(self) -> Libraries:
        in_floats = self.setting.initial.params.flat.dtype == torch.float32
        shapes = self.setting.architecture.convolutions
        found = libraries_for(shapes) if self.device.type == "cpu" and in_floats else {}
        if found:
            self.plans["pooled convolutions"] = "compiled"
        return found

    def _jobs(self, group: list[Order], path: str) -> list[Job]:
        shape = shape_for(self.setting, group[0].training.batch_size, self.device)
        if path != STACKED:
            return [SingleJob(order, self.feeder) for order in group]
        stacks = self._workers.most_threads
        if shape.overhead_bound:
            stacks = min(stacks, -(-len(group) // shape.width))
        return [
            StackJob(pile, self.feeder, shape.width, gather_tails=shape.overhead_bound)
            if len(pile) > 1
            else SingleJob(pile[0], self.feeder)
            for pile in balanced(group, stacks)
        ]

    def path_for(self, order: Order) -> str:
        name = name_of(order.fit.rule)
        if name not in self.plans:
            stackable = shape_for(self.setting, order.training.batch_size, self.device).width > 1
            self.plans[name] = self.try_paths(order, stackable)
        return self.plans[name]

    @cached_property
    def _scoring_path(self) -> str:
        def scoring(step: Step) -> Params:
            step.carry = step.predict(step.start)
            return step.params.zeros()

        return self.try_paths(self._sample_order(scoring), stackable=False)

    @cached_property
    def _exchange_cost(self) -> tuple[int, int]:
        return exchange_cost(self.setting.architecture, self.setting.initial.params.flat.itemsize)

    def _sample_order(self, rule: Rule) -> Order:
        rows = self.data.train.rows[:TRIAL_ROWS]
        return Order(0, Fit(self.setting.initial, rule), self.setting.training, [rows], 0)

    def try_paths(self, order: Order, stackable: bool) -> str:
        plain, tuned = self.plain_runner(), self._workers.runner()
        with globals_restored(self.device):
            return fastest_path(order, self.feeder, plain, tuned, stackable)
