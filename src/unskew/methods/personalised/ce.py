from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from unskew.core.params import Params
from unskew.core.tree import record
from unskew.federation.method import Method, SavePoint
from unskew.federation.server import Federation
from unskew.methods.personalised import mixtures
from unskew.methods.personalised.coalitions import Coalitions, caught_up, coalition_round, formed
from unskew.methods.personalised.mixtures import mixing_round, spread
from unskew.skew.benefit import front, search
from unskew.skew.benefit.front import SHARE_OF_WORK, Front
from unskew.skew.benefit.hypernetwork import Hypernetwork
from unskew.skew.benefit.search import Search
from unskew.skew.phases import Phase, within

UNPLACED = -1


@record(tag="methods.Bargaining")
class CoalitionSearch:
    """The search is among the sites that have no coalition in `member_of` yet."""

    net: Hypernetwork
    search: Search
    member_of: np.ndarray


class CE(Method):
    """A hypernetwork shows whose rows help whom, and sites settle into stable coalitions."""

    paper = "Cui et al., 2021, arXiv:2108.07926"
    personal = True
    sends = "its model, and gradients and losses on its training and validation rows"
    needs_validation = True
    sum_only = False
    task_modules = (mixtures, front, search)

    front_steps: PositiveInt = front.STEPS
    """Steps that train the hypernetwork."""
    front_lr: PositiveFloat = front.LR
    """The hypernetwork's learning rate."""
    search_steps: PositiveInt = search.STEPS
    """Steps of a site's search for its best preference."""
    search_lr: PositiveFloat = search.LR
    """The search's learning rate."""
    solver: Literal["linear", "epo"] = "linear"
    """Descend the preference-weighted loss, or the exact Pareto-optimal direction."""
    groups: Literal["equilibrium", "collaborators"] = "equilibrium"
    """Train in stable coalitions, or let each site mix with all who help it."""
    search_again: bool = True
    """Search anew among the sites that remain when a coalition has left."""
    private_head: bool = False
    """Each site trains its own last linear layer under the hypernetwork."""
    width: PositiveInt | None = None
    """The hypernetwork's weights for each of the model's. Default: 100 for images, else 50."""

    def exchanges(self, rounds: int, sites: int, by_files: bool) -> int:
        return self.front_steps + self.search_steps + rounds

    def check(self, fed: Federation) -> None:
        front.hidden_width(fed, front.shared_part(fed, self.private_head), self.width)

    def start(self, fed: Federation) -> Front:
        return front.new_front(fed, front.shared_part(fed, self.private_head), self.width)

    def prepare(
        self, state: Front | CoalitionSearch, fed: Federation
    ) -> Phase[Coalitions | np.ndarray]:
        shared = front.shared_part(fed, self.private_head)
        if isinstance(state, Front):
            epo = self.solver == "epo"
            learning = front.learn_front(fed, state, shared, self.front_steps, self.front_lr, epo)
            net = yield from within(learning, 0, SHARE_OF_WORK)
            everyone = search.new_search(list(fed.sites))
            state = CoalitionSearch(net, everyone, np.full(len(fed.sites), UNPLACED))
        while True:
            helps = collaborators((yield from self.benefit(state, shared, fed)))
            if self.groups == "collaborators":
                return spread(helps, fed)
            sites, member_of = np.array(state.search.sites), state.member_of.copy()
            for coalition in stable_coalitions(helps) if self.search_again else equilibrium(helps):
                member_of[sites[coalition]] = member_of.max() + 1
            if not (remaining := np.flatnonzero(member_of == UNPLACED).tolist()):
                return formed(member_of, fed)
            state = CoalitionSearch(state.net, search.new_search(remaining), member_of)

    def benefit(self, state: CoalitionSearch, shared: Params, fed: Federation) -> Phase[np.ndarray]:
        now, placed = state.search, float(np.mean(state.member_of != UNPLACED))
        for save_point in search.search_benefit(
            fed, state.net, shared, now, self.search_steps, self.search_lr
        ):
            now, done = save_point.state, placed + (1 - placed) * save_point.done / 2
            yield SavePoint(replace(state, search=now), SHARE_OF_WORK + (1 - SHARE_OF_WORK) * done)
        return now.benefit

    def round(self, state: Coalitions | np.ndarray, fed: Federation) -> Coalitions | np.ndarray:
        if isinstance(state, Coalitions):
            return coalition_round(state, fed)
        mixing_round(state, fed)
        return state

    def finish(self, state: Coalitions | np.ndarray, fed: Federation) -> Coalitions | np.ndarray:
        return caught_up(state, fed) if isinstance(state, Coalitions) else state

    def collaboration(self, state: Any) -> np.ndarray | None:
        return state if isinstance(state, np.ndarray) else getattr(state, "matrix", None)


def collaborators(benefit: np.ndarray) -> np.ndarray:
    """Row i marks site i and those on whom it puts more than half an even share."""
    return (benefit > 1 / (2 * len(benefit))) | np.eye(len(benefit), dtype=bool)


def stable_coalitions(helps: np.ndarray) -> list[np.ndarray]:
    """The strongly connected groups in which nobody has a collaborator outside."""
    from scipy.sparse.csgraph import connected_components  # slow to import

    count, component = connected_components(helps, connection="strong")
    groups = [component == number for number in range(count)]
    return [np.flatnonzero(inside) for inside in groups if not helps[inside][:, ~inside].any()]


def equilibrium(helps: np.ndarray) -> list[np.ndarray]:
    """Stable coalitions leave in turn, and those who remain keep their other collaborators."""
    remaining, found = np.arange(len(helps)), []
    while len(remaining):
        leaving = stable_coalitions(helps[np.ix_(remaining, remaining)])
        found += [remaining[coalition] for coalition in leaving]
        remaining = np.delete(remaining, np.concatenate(leaving))
    return found
