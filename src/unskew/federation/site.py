"""What a task sees. This is the only view of a site's data that a method ever gets."""

import secrets
import sys
from collections.abc import Callable, Generator, MutableMapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.streams import Key, seed_for, stream
from unskew.core.tree import Tree
from unskew.core.weights import Weights
from unskew.data.federated import FederatedDataset, Part
from unskew.data.loader import BatchLoader
from unskew.data.schema.schema import Schema
from unskew.federation.context import RunContext
from unskew.models.architecture import Architecture
from unskew.outcomes.base import Outcome
from unskew.privacy.small_cells import fewest_rows, withheld
from unskew.training.config import TrainConfig

T = TypeVar("T")
Task = Callable[..., Any]
TaskT = TypeVar("TaskT", bound=Task)
Work = Generator[Any, Any, T]

POOL = -1  # the simulator's stand-in site that holds every row
TASKS = "__tasks__"  # under this name, a module keeps the tasks that are declared at its top level


def task(function: TaskT) -> TaskT:
    """Mark a method's function as code that runs at a site.

    Args:
        function: `(self, site, *arguments) -> reply`. It yields a `Fit` to train, and a `Validate`
            to score. It must not change its arguments in place.

    Example:
        >>> @unskew.task
        ... def train(self, site, model):
        ...     end = yield unskew.Fit(model)
        ...     return end.weights - model
    """
    function.__dict__["is_task"] = True
    if function.__qualname__ == function.__name__ and function.__module__ in sys.modules:
        registry = vars(sys.modules[function.__module__]).setdefault(TASKS, {})
        registry[function.__name__] = function
    return function


def joint_task(function: TaskT) -> TaskT:
    """As `task`, for sites that work on one batch together and each yield a `JointGradient`."""
    function.__dict__["is_joint"] = True
    return task(function)


def relay_task(function: TaskT) -> TaskT:
    """As `task`, for one that `fed.relay` takes from site to site.

    It yields one `Fit` from the weights that it was sent, with its own batches, and returns or
    keeps the answer's weights and moments unread. So a simulator may run many visits as one.
    """
    function.__dict__["is_relay"] = True
    return task(function)


@dataclass
class SiteContext:
    """What the sites in one process have in common."""

    data: FederatedDataset
    loader: BatchLoader
    context: RunContext
    states: MutableMapping[int, Tree]
    models: MutableMapping[int, Weights]
    training: TrainConfig
    outputs: Callable[[Tree, Part, int], Tensor]  # of a model, on a site's rows
    round: int = -1
    memos: dict[tuple[int, Key], Any] = field(default_factory=dict)
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    def begin_round(self, index: int) -> None:
        self.round, self.training = index, self.context.training_in(index)
        self.memos.clear()


class Site:
    """One site's rows and memory, as a task sees them.

    Attributes:
        index: The site's number.
        round: The round under way, from 0.
        training: The round's training options.

    Example:
        >>> @unskew.task
        ... def count(self, site):
        ...     return site.label_counts()
    """

    def __init__(self, index: int, site_context: SiteContext) -> None:
        self.index = index
        self.round = site_context.round
        self.training = site_context.training
        self._site_context = site_context

    @property
    def name(self) -> str:
        return "pooled" if self.index == POOL else self._site_context.data.names[self.index]

    @property
    def size(self) -> int:
        """The number of training rows."""
        return len(self.rows)

    @property
    def rows(self) -> np.ndarray:
        """The numbers of the training rows, from which batches are made."""
        train = self._site_context.data.train
        return train.rows if self.index == POOL else train.of(self.index)

    @property
    def labels(self) -> np.ndarray:
        """For each of `rows`: its class, its number, or its time, event code and stratum."""
        return self._site_context.data.train.labels[self.rows]

    @property
    def groups(self) -> np.ndarray | None:
        """With `--group`, a number for each of `rows`, which one patient's rows share."""
        return self._site_context.data.train.groups_of(self.rows)

    @property
    def rows_are_people(self) -> bool:
        """Whether each row counts as one person: without `--group`, or where it names clusters.

        A real site always counts groups, since the coordinator can rename a column.
        """
        is_simulated = not self._site_context.context.real_sites
        return self.groups is None or (is_simulated and self.schema.reading.groups_are_clusters)

    @property
    def people(self) -> np.ndarray:
        """For each of `rows`, a number for its person: its group, or the row itself."""
        return self.rows if self.groups is None or self.rows_are_people else self.groups

    @property
    def min_cell(self) -> int:
        """The fewest people that a name, a count or a term of the model may rest on."""
        return self._site_context.context.min_cell

    @property
    def is_exposed(self) -> bool:
        """Whether this is a real site whose replies leave without masks."""
        return self._site_context.context.exposes_sites

    @property
    def classes(self) -> list[str]:
        return self._site_context.data.classes

    @property
    def schema(self) -> Schema:
        return self._site_context.context.schema

    @property
    def secret(self) -> bytes:
        """Shared by the sites and hidden from the server. It is new each time a run starts."""
        return self._site_context.secret

    def inputs(self, rows: np.ndarray) -> Tensor:
        """Some of `rows` as the model gets them, without augmentation."""
        return self._site_context.loader.unaugmented(
            rows, seed_for(self._site_context.context.seed, self.index)
        )

    def validation(self) -> tuple[Tensor, Tensor]:
        """The inputs and labels of the validation rows. To score a model, yield a `Validate`."""
        split = self._site_context.data.validation
        rows = split.rows if self.index == POOL else split.of(self.index)
        return self._site_context.loader.plain(split, rows), split.y[rows.tolist()]

    @property
    def validation_labels(self) -> np.ndarray:
        split = self._site_context.data.validation
        return split.labels[split.of(self.index)]

    def outputs(self, model: Tree, part: Part = "validation") -> Tensor:
        """What a model of the run's learner gives for the validation or the training rows."""
        return self._site_context.outputs(model, part, self.index)

    @property
    def outcome(self) -> Outcome:
        return self._site_context.context.outcome

    @property
    def architecture(self) -> Architecture:
        return self._site_context.context.architecture

    def label_counts(self) -> np.ndarray:
        if not self.classes:
            raise InputError(f"The method counts classes, and the outcome is {self.outcome.kind}.")
        return np.bincount(self.labels, minlength=len(self._site_context.data.classes))

    def reportable(self, counts: np.ndarray) -> np.ndarray:
        """A table of counts of its rows. At a real site, its small cells are 0."""
        if not self._site_context.context.real_sites:
            return counts
        least = fewest_rows(self.groups, self.min_cell)
        return np.where(withheld(counts, least), 0, counts)

    @cached_property
    def state(self) -> dict[str, Tree]:
        """Kept between rounds and in checkpoints. It never leaves the site."""
        return dict(self._site_context.states.get(self.index, {}))

    @property
    def initial(self) -> Weights:
        """The weights from which the run started."""
        return self._site_context.context.initial

    @property
    def model(self) -> Weights:
        """The site's personal model, which starts as the run's initial weights."""
        return self._site_context.models.get(self.index, self.initial)

    @model.setter
    def model(self, weights: Weights) -> None:
        self._site_context.models[self.index] = weights

    def rng(self, *purpose: Key) -> np.random.Generator:
        """A stream that depends on the seed, the round, this site and `purpose` alone."""
        return stream(self._site_context.context.seed, "site", self.round, self.index, *purpose)

    def memo(self, name: Key, compute: Callable[[], T]) -> T:
        """`compute()`, remembered for this round. It may be forgotten, so it must repeat."""
        key = self.index, name
        if key not in self._site_context.memos:
            self._site_context.memos[key] = compute()
        return self._site_context.memos[key]

    def close(self) -> None:
        """Called by the engine when a task ends, to keep its state."""
        if "state" in self.__dict__:
            self._site_context.states[self.index] = self.state
