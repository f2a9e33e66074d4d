from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from unskew.core.tree import record
from unskew.core.weights import Weights
from unskew.federation.aggregators.plain import average
from unskew.federation.server import Federation
from unskew.federation.tuned import Tuned
from unskew.methods.fedavg import FedAvg
from unskew.skew import features, sketches
from unskew.skew.sketches import site_sketches, sketch_distances

CANDIDATES_A_PLACE = 3
NEAREST = 1e-12


@record(tag="methods.RaceState")
class RaceState:
    """`distances` are to the sketch of all rows. `influence` sums each site's weight in the rounds."""

    model: Weights
    distances: np.ndarray
    influence: np.ndarray


class Race(FedAvg):
    """One global model, trained each round by a few sites whose inputs are typical of the whole."""

    paper = "Liu et al., 2023, One-Pass Distribution Sketch for Measuring Data Heterogeneity"
    sum_only = False
    task_modules = (sketches, features)
    sends = "model updates, and once counts of its rows by a hash of their inputs"
    tolerates_absence = False

    K: PositiveInt = 3
    """Sites that train in a round, chosen from three times as many candidates."""
    tau: Annotated[PositiveFloat, Tuned(0.3, 3.0)] = 1
    """The temperature of the choice. More makes it more even."""
    b: int = Field(sketches.BITS, ge=1, le=16)
    """Bits of a hash, so that a row of the sketch has 2^b buckets."""
    R: PositiveInt = sketches.ROWS
    """Rows of the sketch."""

    def start(self, fed: Federation) -> RaceState:
        tables = site_sketches(fed, self.b, self.R)
        distances = sketch_distances(tables, tables.sum(0)[None])[:, 0]
        return RaceState(fed.initial, distances, np.zeros(len(fed.sites)))

    def round(self, state: RaceState, fed: Federation) -> RaceState:
        chosen = self.choose(state.distances, fed.cohort(), fed.rng("choice"))
        updates = fed.ask(self.train, chosen, state.model)
        shares, influence = fed.shares(updates), state.influence.copy()
        influence[list(shares)] += list(shares.values())
        return RaceState(state.model + average(updates, shares), state.distances, influence)

    def choose(
        self, distances: np.ndarray, sites: list[int], rng: np.random.Generator
    ) -> list[int]:
        """Draws without replacement from a softmax, as the top K under Gumbel noise."""
        candidates = rng.permutation(sites)[: CANDIDATES_A_PLACE * self.K]
        logits = 1 / (self.tau * np.maximum(distances[candidates], NEAREST))
        order = np.argsort(-logits - rng.gumbel(size=len(candidates)), kind="stable")
        return candidates[order[: self.K]].tolist()

    def collaboration(self, state: RaceState) -> np.ndarray | None:
        total = state.influence.sum()
        return np.tile(state.influence / total, (len(state.influence), 1)) if total else None
