"""What a task sees. This is the only view of a site's data that a method ever gets."""

import secrets
from collections.abc import Callable, Generator, MutableMapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from unskew.core.streams import Key, seed_for, stream
from unskew.core.tree import Tree
from unskew.core.weights import Weights
from unskew.data.federated import Federated
from unskew.federation.setting import Setting
from unskew.training.feed import Feeder
from unskew.training.options import Training

T = TypeVar("T")
Task = Callable[..., Any]
TaskT = TypeVar("TaskT", bound=Task)
Work = Generator[Any, Any, T]

POOL = -1  # the simulator's stand-in site that holds every row


def task(function: TaskT) -> TaskT:
    """Mark a method's function as code that runs at a site: `(self, site, *arguments) -> reply`.

    To train, it yields a `Fit` and receives a `Fitted`; to score, a `Validate`. It must not change
    its arguments in place.
    """
    function.__dict__["is_task"] = True
    return function


def joint_task(function: TaskT) -> TaskT:
    """As `task`, for sites that work on one batch together and each yield a `JointGradient`."""
    function.__dict__["is_joint"] = True
    return task(function)


@dataclass
class Host:
    """What the sites in one process have in common."""

    data: Federated
    feeder: Feeder
    setting: Setting
    states: MutableMapping[int, Tree]
    models: MutableMapping[int, Weights]
    training: Training
    round: int = -1
    memos: dict[tuple[int, Key], Any] = field(default_factory=dict)
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    def begin_round(self, index: int) -> None:
        self.round, self.training = index, self.setting.training_in(index)
        self.memos.clear()


class Site:
    def __init__(self, index: int, host: Host) -> None:
        self.index = index
        self.round = host.round
        self.training = host.training
        self._host = host

    @property
    def name(self) -> str:
        return "pooled" if self.index == POOL else self._host.data.names[self.index]

    @property
    def size(self) -> int:
        """The number of training rows."""
        return len(self.rows)

    @property
    def rows(self) -> np.ndarray:
        """The numbers of the training rows, from which batches are made."""
        train = self._host.data.train
        return train.rows if self.index == POOL else train.of(self.index)

    @property
    def labels(self) -> np.ndarray:
        """The class of each of `rows`."""
        return self._host.data.train.labels[self.rows]

    @property
    def classes(self) -> list[str]:
        return self._host.data.classes

    @property
    def secret(self) -> bytes:
        """Shared by the sites and hidden from the server. It is new each time a run starts."""
        return self._host.secret

    def inputs(self, rows: np.ndarray) -> Tensor:
        """Some of `rows` as the model gets them, without augmentation."""
        return self._host.feeder.unaugmented(rows, seed_for(self._host.setting.seed, self.index))

    def validation(self) -> tuple[Tensor, Tensor]:
        """The inputs and labels of the validation rows. To score a model, yield a `Validate`."""
        split = self._host.data.validation
        rows = split.rows if self.index == POOL else split.of(self.index)
        return self._host.feeder.plain(split, rows), split.y[rows.tolist()]

    def label_counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self._host.data.classes))

    @cached_property
    def state(self) -> dict[str, Tree]:
        """Kept between rounds and in checkpoints. It never leaves the site."""
        return dict(self._host.states.get(self.index, {}))

    @property
    def model(self) -> Weights:
        """The site's personal model, which starts as the run's initial weights."""
        return self._host.models.get(self.index, self._host.setting.initial)

    @model.setter
    def model(self, weights: Weights) -> None:
        self._host.models[self.index] = weights

    def rng(self, *purpose: Key) -> np.random.Generator:
        """A stream that depends on the seed, the round, this site and `purpose` alone."""
        return stream(self._host.setting.seed, "site", self.round, self.index, *purpose)

    def memo(self, name: Key, compute: Callable[[], T]) -> T:
        """`compute()`, remembered for this round. It may be forgotten, so it must repeat."""
        key = self.index, name
        if key not in self._host.memos:
            self._host.memos[key] = compute()
        return self._host.memos[key]

    def close(self) -> None:
        """Called by the engine when a task ends, to keep its state."""
        if "state" in self.__dict__:
            self._host.states[self.index] = self.state
