from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.federation.tuned import Tuned
from unskew.methods.personalised import mixtures
from unskew.methods.personalised.coalitions import Coalitions, caught_up, coalition_round, formed
from unskew.skew import discriminators, features
from unskew.skew.discriminators import DiscriminatorState, discriminator_distances
from unskew.skew.phases import Phase

MOST_SWEEPS = 100
ROUNDING = 1e-12


class FedCollab(Method):
    """Sites that a discriminator cannot tell apart form coalitions, and each runs FedAvg."""

    paper = "Bao et al., 2023, arXiv:2306.06508"
    needs_classes = True
    personal = True
    sum_only = False
    task_modules = (mixtures, discriminators, features)
    sends = (
        "its model, which goes to its coalition, and for each other site a discriminator's weights "
        "after each step on a batch of labelled rows, and its accuracy"
    )

    C: Annotated[NonNegativeFloat, Tuned(3, 30)] = 10
    """The weight of having few rows against that of distance. More gives larger coalitions."""
    disc_rounds: PositiveInt = discriminators.ROUNDS
    """The most rounds for one pair's discriminator."""
    patience: PositiveInt = discriminators.PATIENCE
    """Checks, ten rounds apart, without a new best before a pair stops. The paper has 10."""
    disc_lr: PositiveFloat = discriminators.LR
    """The discriminators' learning rate."""
    disc_rows: PositiveInt | None = None
    """Rows that a site trains them on, half of its own at most. Default: half the smallest site's."""
    margin: NonNegativeFloat = 1
    """Standard errors taken off each distance, which few rows inflate. Default: 1. The paper has 0."""
    restarts: PositiveInt = 100
    """Greedy searches for the coalitions from everyone alone. The best of all is kept."""

    def exchanges(self, rounds: int, sites: int, by_files: bool) -> int:
        return min(self.disc_rounds, discriminators.usual_rounds(self.patience)) + 2 * rounds

    def start(self, fed: Federation) -> None:
        sites = len(fed.sites)
        fed.note(
            f"fedcollab first trains {sites * (sites - 1) // 2:,} discriminators, one for each pair "
            f"of sites, on up to {self.disc_rows or discriminators.training_rows(fed):,} rows a site."
        )

    def prepare(self, saved: DiscriminatorState | None, fed: Federation) -> Phase[Coalitions]:
        distances = yield from discriminator_distances(
            fed,
            saved,
            rounds=self.disc_rounds,
            patience=self.patience,
            lr=self.disc_lr,
            rows=self.disc_rows,
            margin=self.margin,
        )
        rng = fed.rng("coalitions")
        return formed(best_coalitions(distances, fed.sizes, self.C, self.restarts, rng), fed)

    def round(self, state: Coalitions, fed: Federation) -> Coalitions:
        return coalition_round(state, fed)

    def finish(self, state: Coalitions, fed: Federation) -> Coalitions:
        return caught_up(state, fed)

    def collaboration(self, state: Coalitions | DiscriminatorState) -> np.ndarray | None:
        return state.matrix if isinstance(state, Coalitions) else None


def mean_bound(
    member_of: np.ndarray, distances: np.ndarray, sizes: Sequence[int], c: float
) -> float:
    """The mean over sites i of C/√m + Σⱼ (nⱼ/m)·Dᵢⱼ, over the m rows of i's coalition."""
    rows = (member_of[:, None] == member_of) * np.array(sizes)
    return float(np.mean(c / np.sqrt(rows.sum(1)) + (rows * distances).sum(1) / rows.sum(1)))


def best_coalitions(
    distances: np.ndarray, sizes: Sequence[int], c: float, restarts: int, rng: np.random.Generator
) -> np.ndarray:
    """The number of each site's coalition.

    Moves of one site rarely gather many tiny sites, as each gains more by joining a large one. So
    besides everyone alone, searches start with one branch of a tree of the distances together.
    """
    from unskew.skew.groups import branches  # SciPy's clustering is slow to import

    alone = np.arange(len(sizes))
    starts = [
        np.where(inside, inside.argmax(), alone) for inside in branches(distances)[-restarts:]
    ]
    starts = [alone] * restarts + starts
    found = (_greedy(start, distances, np.array(sizes), c, rng) for start in starts)
    return min(found, key=lambda member_of: mean_bound(member_of, distances, sizes, c))


def _greedy(
    start: np.ndarray, distances: np.ndarray, sizes: np.ndarray, c: float, rng: np.random.Generator
) -> np.ndarray:
    count, member_of = len(sizes), start.copy()
    links = distances * (sizes[:, None] + sizes)
    inside = ((start[:, None] == start) * distances) @ sizes
    # By coalition: members, rows, and Σ nⱼ·Dᵢⱼ.
    totals = np.stack([np.bincount(start, part, count) for part in (np.ones(count), sizes, inside)])

    def summed_bounds(totals: np.ndarray) -> np.ndarray:
        rows = np.maximum(totals[1], 1)
        return totals[0] * c / np.sqrt(rows) + totals[2] / rows

    for _ in range(MOST_SWEEPS):
        before = member_of.copy()
        for site in rng.permutation(count):
            linked = np.bincount(member_of, links[site], count)
            brought = np.stack([np.ones(count), np.full(count, sizes[site]), linked])
            home = member_of[site]
            totals[:, home] -= brought[:, home]
            rise = summed_bounds(totals + brought) - summed_bounds(totals)
            if rise.min() < rise[home] - ROUNDING:
                home = member_of[site] = rise.argmin()
            totals[:, home] += brought[:, home]
        if np.array_equal(before, member_of):
            break
    return member_of
