"""Aggregation that a few wild updates cannot move far."""

import math
from abc import abstractmethod

import torch
from pydantic import Field
from torch import Tensor

from unskew.core.errors import Diverged
from unskew.core.tree import map_tensors
from unskew.core.weights import Update, Weights
from unskew.federation.server import Federation
from unskew.methods.fedavg import FedAvg


class Trimming(FedAvg):
    """Each value is the mean of the sites' values, less the lowest and the highest few."""

    paper = "Yin et al., 2018, arXiv:1803.01498"
    fills = ("aggregation",)
    fixed = {"weighting": "uniform"}
    sum_only = False

    @abstractmethod
    def dropped(self, sites: int) -> int:
        """How many values go at each end."""

    def mean_update(self, model: Weights, fed: Federation) -> Update:
        replies = fed.ask(self.train, fed.cohort(), model).values()
        updates = [update for update in replies if (model + update).is_finite()]
        if not updates:
            raise Diverged("no site's update is finite")
        drop = self.dropped(len(updates))

        def middle(*values: Tensor) -> Tensor:
            ordered = torch.stack(values).sort(0).values
            if not ordered.is_floating_point():  # a counter, such as BatchNorm's
                return ordered[-1 - drop].clone()
            kept = ordered[drop : len(values) - drop]
            return torch.where(kept[0] == kept[-1], kept[0], kept.mean(0))  # masks stay exact

        return map_tensors(middle, *updates)


class Median(Trimming):
    """The server takes the median of the updates, value by value."""

    epsilon_units = ("row",)

    def dropped(self, sites: int) -> int:
        return (sites - 1) // 2


class TrimmedMean(Trimming):
    """The server averages the updates, value by value, without the lowest and the highest."""

    sum_only = False
    epsilon_units = ("row",)

    trim: float = Field(0.2, ge=0, lt=0.5)
    """The share of the cohort that is dropped at each end."""

    def start(self, fed: Federation) -> Weights:
        if not self.dropped(fed.per_round):
            fed.note(
                f"trim={self.trim:g} drops none of {fed.per_round} updates, so trimmed-mean takes "
                "their plain mean. Raise trim, or use median."
            )
        return fed.initial

    def dropped(self, sites: int) -> int:
        return min(math.floor(self.trim * sites + 1e-9), (sites - 1) // 2)
