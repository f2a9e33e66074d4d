"""What every executor provides. An executor decides how fits run; an engine, where sites live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.params import Params
from unskew.core.runtime import Runtime
from unskew.core.streams import globals_restored
from unskew.core.tree import Tree
from unskew.core.weights import Update, Weights
from unskew.data.federated import FederatedDataset, Scaling, Split
from unskew.data.loader import BatchLoader, rows_beyond_floats
from unskew.executors.jobs import FitCounters, FitResult, FitSpec, JointPart, SingleJob
from unskew.executors.journal import Journal, JournalEntry
from unskew.executors.private import PrivateFit, PrivateJob
from unskew.federation.context import RunContext
from unskew.federation.cost import Cost
from unskew.learners.net import TorchLearner
from unskew.models.functional import FunctionalModule
from unskew.training.joint import exchange_cost
from unskew.training.runner import ModelRunner
from unskew.training.step import Rule

ModelRows = tuple[Weights, np.ndarray]


@dataclass(frozen=True)
class ExecutorSetup:
    data: FederatedDataset
    net: TorchLearner | None  # None for a method that trains none
    context: RunContext
    device: torch.device
    augmentation: Sequence[str] = ()
    precision: str = "fp32"
    workers: int = 1
    may_replay: bool = True

    @property
    def model(self) -> TorchLearner:
        if self.net is None:
            raise InputError("A method built on glm or boost has no net to fit. Subclass FedAvg.")
        return self.net


def _rows_beyond_floats(setup: ExecutorSetup) -> Tensor | None:
    """Inputs that are scaled or disturbed are no longer whole numbers when the net gets them."""
    data = setup.data
    if not setup.net or setup.augmentation or data.noise is not None or data.scaling != Scaling():
        return None
    stored = {id(split.x): split.x for split in (data.train, data.validation, data.test)}
    return next(
        (rows for rows in map(rows_beyond_floats, stored.values()) if rows is not None), None
    )


class Executor(ABC):
    sites_at_once = 1  # whose tasks are in memory together
    shares_python_state = False  # whether all its steps see this process's objects as they are now

    def __init__(self, setup: ExecutorSetup, runtime: Runtime) -> None:
        self.setup, self.runtime = setup, runtime
        self.context, self.device = setup.context, setup.device
        self.data = setup.data.to(self.device)
        large = _rows_beyond_floats(setup)
        self.has_large_numbers = large is not None
        dtype = setup.net.dtype_for(large) if setup.net else torch.float32
        self.loader = BatchLoader(self.data, dtype, setup.augmentation)
        self.journal = Journal(runtime.folder, self.device, runtime.stop)
        self.on_replica: Callable[[FunctionalModule], None] = lambda net: None

    @abstractmethod
    def running(self) -> AbstractContextManager[None]:
        """Hold the threads and process-wide settings that training needs."""

    @abstractmethod
    def fit(self, specs: list[FitSpec]) -> dict[int, FitResult]:
        """Run the fits, and return their results by site."""

    @abstractmethod
    def predict(self, split: Split, batches: list[ModelRows]) -> list[Tensor]:
        """The outputs of each batch's weights on its rows."""

    @abstractmethod
    def joint_gradients(self, parts: list[JointPart], cost: Cost) -> list[tuple[Update, float]]:
        """Each site's part of one batch's gradient and loss. Its exchanges are added to `cost`."""

    def loss_gradient(self, weights: Weights, split: Split, rows: np.ndarray) -> Params:
        """Return the gradient of the rows' summed loss, with the net in evaluation mode."""
        return self.loss_gradient_by(self.plain_runner(), weights, split, rows)

    def loss_gradient_by(
        self, runner: ModelRunner, weights: Weights, split: Split, rows: np.ndarray
    ) -> Params:
        x, y = self.loader.plain(split, rows), split.y[torch.from_numpy(rows)]
        with globals_restored(self.device):
            runner.begin_step([0])
            return runner.summed_gradient(weights, x, y, "eval")[0].params

    def fit_privately(self, specs: list[PrivateFit]) -> dict[int, FitResult]:
        """As `fit`, by DP-SGD."""
        entries = [self.journal.enter(PrivateJob(spec, self.loader)) for spec in specs]
        self.run_unstacked(entries, sum(spec.training.batch_size for spec in specs))
        return {site: end for entry in entries for site, end in entry.job.results().items()}

    def run_unstacked(self, entries: list[JournalEntry], rows: int) -> None:
        """`rows` are those in one step of all the jobs."""
        for entry in entries:
            self.run_plainly(entry)

    def may_fit_in_place(self, rule: Rule) -> bool:
        return False

    def fit_in_place(self, specs: list[FitSpec]) -> list[tuple[float, FitCounters]] | None:
        """Run fits in turn on the `start` that they share, changing it and their `moments`.

        Returns their summed losses and counters, or None if it cannot and has done nothing.
        """
        return None

    def deliver(self, message: Tree) -> Tree:
        """`message` as its receiver gets it."""
        return message

    def begin_segment(self, round_index: int, part: int) -> None:
        self.journal.begin_segment(round_index, part)

    def forget_recordings(self) -> None:
        """Drop all that was kept of earlier steps, since Python state that they read has changed."""
        return

    def replica(self) -> FunctionalModule:
        """Build a net for another thread."""
        self.on_replica(net := self.setup.model.replica())
        return net

    def count_exchanges(self, sites: int, cost: Cost) -> None:
        """Add what BatchNorm would exchange in a joint gradient that is taken in one pass."""
        value_bytes = self.context.initial.params.flat.itemsize
        trips, size = exchange_cost(self.context.architecture, value_bytes)
        cost.round_trips += trips
        cost.bytes_up += size * sites
        cost.bytes_down += size * sites

    def fit_plainly(self, specs: list[FitSpec]) -> dict[int, FitResult]:
        results = {}
        for spec in specs:
            entry = self.journal.enter(SingleJob(spec, self.loader))
            self.run_plainly(entry)
            results.update(entry.job.results())
        return results

    def predict_plainly(self, split: Split, batches: list[ModelRows]) -> list[Tensor]:
        runner, outputs = self.plain_runner(), []
        with globals_restored(self.device):
            for weights, rows in batches:
                self.journal.check_stop()
                outputs.append(runner.predict(weights, self.loader.plain(split, rows)))
        return outputs

    def plain_runner(self) -> ModelRunner:
        return ModelRunner(self.setup.model.net, self.device, self.setup.precision)

    def run_plainly(self, entry: JournalEntry) -> None:
        with globals_restored(self.device):
            while entry.job.remaining:
                self.journal.run_slice(entry, self.plain_runner())
