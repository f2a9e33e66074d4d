"""What a task sees. This is the only view of a site's data that a method ever gets."""

from collections.abc import Callable, Generator, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from unskew.core.streams import Key, stream
from unskew.core.tree import Tree
from unskew.core.weights import Weights
from unskew.data.federated import Federated
from unskew.federation.setting import Setting
from unskew.training.options import Training

T = TypeVar("T")
Task = Callable[..., Any]
TaskT = TypeVar("TaskT", bound=Task)
Work = Generator[Any, Any, T]

POOL = -1  # the simulator's stand-in site that holds every row


def task(function: TaskT) -> TaskT:
    """Mark a method's function as code that runs at a site: `(self, site, *arguments) -> reply`.

    To train, it yields a `Fit` and receives a `Fitted`. It must not change its arguments in place.
    """
    function.__dict__["is_task"] = True
    return function


@dataclass
class Host:
    """What the sites in one process have in common."""

    data: Federated
    setting: Setting
    states: MutableMapping[int, Tree]
    models: MutableMapping[int, Weights]
    training: Training
    round: int = -1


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
        """The numbers of the training rows, as `Fit.rows` takes them."""
        train = self._host.data.train
        return train.rows if self.index == POOL else train.of(self.index)

    @property
    def labels(self) -> np.ndarray:
        """The class of each of `rows`."""
        return self._host.data.train.labels[self.rows]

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

    def close(self) -> None:
        """Called by the engine when a task ends, to keep its state."""
        if "state" in self.__dict__:
            self._host.states[self.index] = self.state
