"""What every engine keeps for the run loop: its place in the run, the cost, and the checkpoints."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace

import torch

from unskew.core.runtime import Runtime
from unskew.core.store import Shelf, Store
from unskew.core.streams import seed_for, seed_globals
from unskew.core.tree import Tree, record
from unskew.data.federated import Part
from unskew.engines.noised_mean import NoisedMean
from unskew.federation.aggregators.base import Aggregator
from unskew.federation.aggregators.fixed_point import FixedPointAggregator
from unskew.federation.aggregators.plain import PlainAggregator
from unskew.federation.context import RunContext
from unskew.federation.cost import Cost
from unskew.federation.site import Task
from unskew.outcomes.scores import Evaluation


@record(tag="engines.EngineState")
class EngineState:
    """All that an engine remembers between two segments of a run, besides its store."""

    round: int
    part: int
    loss_sum: float
    loss_rows: int
    cost: dict[str, int]
    plans: dict[str, str]
    notes: list[str]


class BaseEngine(ABC):
    def __init__(self, context: RunContext, device: torch.device, runtime: Runtime) -> None:
        self.context = context
        self.device = device
        self.runtime = runtime
        self.aggregator: Aggregator = (
            FixedPointAggregator(context) if context.secure else PlainAggregator()
        )
        self.store = Store(runtime.folder and runtime.folder / "state.sqlite", device)
        self.cost = Cost()
        self._noised_mean = NoisedMean(context, runtime.folder, device)
        self.round, self.part = -1, 0
        self.fits: Counter[int] = Counter()  # by site in this segment; they number its seeds
        self.loss_sum, self.loss_rows = 0.0, 0
        self.length_was_read = False  # if so, a run of another length might have other rounds

    @abstractmethod
    def running(self) -> AbstractContextManager[None]:
        """Holds the threads and process-wide settings that training needs."""

    @abstractmethod
    def ask(
        self,
        task: Task,
        sites: Sequence[int],
        arguments: Sequence[Tree],
        shares: Mapping[int, float] | None = None,
    ) -> Mapping[int, Tree]: ...

    @abstractmethod
    def evaluate(
        self, model: Tree, personal: bool, part: Part, full: bool, threshold: float | None = None
    ) -> Evaluation:
        """Score each site's rows with its personal model, if it has one, or else with `model`.

        A `threshold` adds the clinical scores of two classes to a `full` evaluation.
        """

    @abstractmethod
    def checkpointed(self) -> None:
        """No resumed run will start from before this point."""

    @property
    def budget_spent(self) -> float:
        return self.context.budget.share(self.cost)

    @property
    def train_loss(self) -> float | None:
        """The mean loss of all the rows trained on in this round."""
        return self.loss_sum / self.loss_rows if self.loss_rows else None

    def begin_round(self, index: int, part: int = 0) -> None:
        self.round, self.part = index, part - 1
        self.loss_sum, self.loss_rows = 0.0, 0
        self.begin_part()

    def begin_part(self) -> None:
        """Start a segment of the round that a resumed run could start from too."""
        self.part += 1
        self.fits.clear()
        # So that a user's method repeats even if it draws from a global generator.
        seed_globals(seed_for(self.context.seed, "round", self.round, self.part), self.device)

    def snapshot(self) -> EngineState:
        losses = self.loss_sum, self.loss_rows
        return EngineState(
            self.round,
            self.part,
            *losses,
            asdict(self.cost),
            self.runtime.plans,
            self.runtime.notes,
        )

    def restore(self, saved: EngineState) -> None:
        self.begin_round(saved.round, saved.part)
        self.loss_sum, self.loss_rows = saved.loss_sum, saved.loss_rows
        self.cost = Cost(**saved.cost)
        self.runtime.plans, self.runtime.notes = saved.plans, saved.notes

    def noised_mean(self, task: Task, arguments: Sequence[Tree]) -> Tree:
        expected = replace(self.cost)
        mean = self._noised_mean(self, task, arguments, expected)
        self.cost = expected  # the true cost would tell the cohort's size
        return mean

    def relay(
        self, task: Task, visits: Sequence[tuple[int, Tree]], carried: Tree
    ) -> tuple[int, Tree] | None:
        return None

    def shelf(self, name: str) -> Shelf:
        return Shelf(self.store, f"server {name}")

    def note(self, text: str) -> None:
        self.runtime.note(text)
