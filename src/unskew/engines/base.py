"""What every engine keeps for the run loop: its place in the run, the cost, and the checkpoints."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from unskew.core.stopping import StopRequest
from unskew.core.store import Shelf, Store
from unskew.core.streams import seed_for, seed_globals
from unskew.core.tree import Tree, record
from unskew.core.weights import Weights
from unskew.data.federated import Part
from unskew.federation.cost import Cost
from unskew.federation.setting import Setting
from unskew.federation.site import Task
from unskew.training.scores import Evaluation


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    folder: Path | None = None  # for the checkpoints
    stop: StopRequest = field(default_factory=StopRequest)
    announce: Callable[[str], None] = lambda text: None


@record
class EngineState:
    """All that an engine remembers between two stretches of a run, besides its store."""

    round: int
    part: int
    loss_sum: float
    loss_rows: int
    cost: dict[str, int]
    plans: dict[str, str]
    notes: list[str]


class BaseEngine(ABC):
    def __init__(self, setting: Setting, device: torch.device, around: Surroundings) -> None:
        self.setting = setting
        self.device = device
        self.stop = around.stop
        self.store = Store(around.folder and around.folder / "state.sqlite", device)
        self.cost = Cost()
        self.plans: dict[str, str] = {}  # how each rule is run, which a resumed run must repeat
        self.notes: list[str] = []
        self.round, self.part = -1, 0
        self.fits: Counter[int] = Counter()  # by site in this stretch; they number its seeds
        self.loss_sum, self.loss_rows = 0.0, 0
        self._announce = around.announce

    @abstractmethod
    def running(self) -> AbstractContextManager[None]:
        """Holds the threads and process-wide settings that training needs."""

    @abstractmethod
    def ask(
        self, task: Task, sites: Sequence[int], arguments: Sequence[Tree]
    ) -> Mapping[int, Tree]: ...

    @abstractmethod
    def evaluate(self, model: Weights | None, personal: bool, part: Part, full: bool) -> Evaluation:
        """Score each site's rows with its personal model, if it has one, or else with `model`."""

    @abstractmethod
    def checkpointed(self) -> None:
        """No resumed run will start from before this point."""

    @property
    def budget_spent(self) -> float:
        return self.setting.budget.share(self.cost)

    @property
    def train_loss(self) -> float | None:
        """The mean cross-entropy of all the rows trained on in this round."""
        return self.loss_sum / self.loss_rows if self.loss_rows else None

    def begin_round(self, index: int, part: int = 0) -> None:
        self.round, self.part = index, part - 1
        self.loss_sum, self.loss_rows = 0.0, 0
        self.begin_part()

    def begin_part(self) -> None:
        """Start a stretch of the round that a resumed run could start from too."""
        self.part += 1
        self.fits.clear()
        # So that a user's method repeats even if it draws from a global generator.
        seed_globals(seed_for(self.setting.seed, "round", self.round, self.part), self.device)

    def snapshot(self) -> EngineState:
        losses = self.loss_sum, self.loss_rows
        return EngineState(
            self.round, self.part, *losses, asdict(self.cost), self.plans, self.notes
        )

    def restore(self, saved: EngineState) -> None:
        self.begin_round(saved.round, saved.part)
        self.loss_sum, self.loss_rows = saved.loss_sum, saved.loss_rows
        self.cost, self.plans, self.notes = Cost(**saved.cost), saved.plans, saved.notes

    def shelf(self, name: str) -> Shelf:
        return Shelf(self.store, f"server {name}")

    def note(self, text: str) -> None:
        self.notes.append(text)
        self._announce(text)

    def count_trip(self, down: int, up: int) -> None:
        """An ask that carries nothing either way is no trip."""
        self.cost.bytes_down += down
        self.cost.bytes_up += up
        self.cost.round_trips += bool(down or up)
