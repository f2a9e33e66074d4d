"""Each outcome's loss as a function of the margins η, with its derivatives, in double precision.

The margins have a column for each class, or one column for two classes and the other outcomes.
"""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from unskew.outcomes.base import Outcome
from unskew.outcomes.cox import EVENT, RiskSets
from unskew.outcomes.regression import Regression


class Objective(Protocol):
    def losses(self, eta: np.ndarray) -> np.ndarray:
        """Terms that add up to the loss of the rows."""

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient in η, and the curvature that a Newton step gives each entry."""


def objective_for(outcome: Outcome, y: np.ndarray) -> Objective:
    if isinstance(outcome, Regression):
        return Squared(outcome.standardised(y))
    if outcome.kind == "survival":
        return Cox(y)
    return Logistic(y) if outcome.n_outputs == 2 else Softmax(y)


def as_outputs(eta: np.ndarray, n_outputs: int) -> Tensor:
    """A model's outputs. Where the first class has no margin, its logit is 0."""
    return torch.from_numpy(np.pad(eta, ((0, 0), (n_outputs - eta.shape[1], 0))))


class Squared:
    def __init__(self, y: np.ndarray) -> None:
        self._y = y[:, None]

    def losses(self, eta: np.ndarray) -> np.ndarray:
        return 0.5 * np.square(eta - self._y)

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return eta - self._y, np.ones(eta.shape)


class Cox:
    def __init__(self, y: np.ndarray) -> None:
        self.risk_sets, self._events = RiskSets(y), y[:, EVENT, None]

    def losses(self, eta: np.ndarray) -> np.ndarray:
        return np.array([self.risk_sets.loss(eta[:, 0])])

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        expected = self.risk_sets.expected(eta[:, 0])[:, None]
        return expected - self._events, expected


class Logistic:
    def __init__(self, y: np.ndarray) -> None:
        self._sign = 1.0 - 2 * y[:, None]

    def losses(self, eta: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, self._sign * eta)

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # From the odds of the less likely class, which neither overflow nor round to certainty.
        odds = np.exp(-np.abs(eta))
        likelier = 1 / (1 + odds)
        rarer = odds * likelier
        return self._sign * np.where(self._sign * eta > 0, likelier, rarer), likelier * rarer


class Poisson:
    """The loss is half the deviance, whose terms stay small however large the counts are."""

    def __init__(self, y: np.ndarray) -> None:
        self._y = y[:, None]
        self._log_y = np.log(np.where(self._y > 0, self._y, 1))

    def losses(self, eta: np.ndarray) -> np.ndarray:
        excess = eta - self._log_y
        return np.where(self._y > 0, self._y * (np.expm1(excess) - excess), np.exp(eta))

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = np.exp(eta)
        return mean - self._y, mean


class Softmax:
    def __init__(self, y: np.ndarray) -> None:
        self._own = np.arange(len(y)), y

    def losses(self, eta: np.ndarray) -> np.ndarray:
        return -_log_softmax(eta)[self._own]

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient = self.shares(eta)
        curvature = gradient * (1 - gradient)
        gradient[self._own] -= 1
        return gradient, curvature

    @staticmethod
    def shares(eta: np.ndarray) -> np.ndarray:
        return np.exp(_log_softmax(eta))


def _log_softmax(eta: np.ndarray) -> np.ndarray:
    shifted = eta - eta.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
