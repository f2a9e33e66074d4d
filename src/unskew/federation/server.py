"""What a method's server half sees. No data can be reached from here but through `ask`."""

from collections.abc import Iterable, Mapping, MutableMapping
from functools import cached_property

import numpy as np

from unskew.core.errors import InputError
from unskew.core.streams import Key, stream
from unskew.core.tree import Tree
from unskew.federation.engine import Engine
from unskew.federation.site import POOL, Task
from unskew.training.options import Training


class Federation:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._setting = setting = engine.setting
        self.sites = range(len(setting.names))
        self.names = setting.names
        self.sizes = setting.sizes
        self.classes = setting.classes
        self.input_shape = setting.input_shape
        self.columns = setting.columns  # for a table, the column that each input comes from
        self.initial = setting.initial
        self.architecture = setting.architecture
        self.rounds = setting.rounds
        self.per_round = setting.per_round
        self.weighting = setting.weighting

    @property
    def round(self) -> int:
        """The round under way, from 0. It is -1 during `start` and `prepare`."""
        return self._engine.round

    @property
    def training(self) -> Training:
        """The training options, with this round's learning rate."""
        return self._setting.training_in(self.round)

    @property
    def budget_spent(self) -> float:
        """The share of the run's budget that is used up; 0 if it has none."""
        return self._engine.budget_spent

    def note(self, text: str) -> None:
        """Tell the user something now, and keep it in the summary."""
        self._engine.note(text)

    def cohort(self) -> list[int]:
        """This round's sites. They follow from the seed and the round, whatever the method."""
        if self._setting.schedule is not None:
            return sorted(self._setting.schedule[self.round])
        if self.per_round == len(self.sites):
            return list(self.sites)
        drawn = self.rng("cohort").choice(len(self.sites), self.per_round, replace=False)
        return sorted(drawn.tolist())

    def ask(self, task: Task, sites: Iterable[int], *arguments: Tree) -> Mapping[int, Tree]:
        """Send `arguments` to `sites`, run `task` there, and return the replies in site order."""
        chosen = sorted(set(map(int, sites)))
        if chosen and not 0 <= chosen[0] <= chosen[-1] < len(self.sites):
            raise InputError(f"A method asked a site outside 0 to {len(self.sites) - 1}.")
        return self._engine.ask(_checked(task), chosen, arguments)

    def ask_pool(self, task: Task, *arguments: Tree) -> Tree:
        """Run `task` on all sites' rows at once. Only a simulation can, and it counts no traffic."""
        return self._engine.ask(_checked(task), [POOL], arguments)[POOL]

    def shares(self, sites: Iterable[int]) -> dict[int, float]:
        """The weights of `sites` in an average, under the run's weighting. They sum to 1."""
        weights = {site: self.sizes[site] if self.weighting == "samples" else 1 for site in sites}
        total = sum(weights.values())
        return {site: weight / total for site, weight in weights.items()}

    def share_of_all(self, site: int) -> float:
        """A site's weight in the objective of the whole federation."""
        return self._all_shares[site]

    @cached_property
    def _all_shares(self) -> dict[int, float]:
        return self.shares(self.sites)

    def shelf(self, name: str) -> MutableMapping[int, Tree]:
        """One value a site, kept at the server. It spills to disk and joins the checkpoints."""
        return self._engine.shelf(name)

    def rng(self, *purpose: Key) -> np.random.Generator:
        """A stream that depends on the seed, the round and `purpose` alone."""
        return stream(self._setting.seed, "server", self.round, *purpose)


def _checked(task: Task) -> Task:
    if not getattr(task, "is_task", False):
        name = getattr(task, "__qualname__", task)
        raise InputError(f"{name} is asked of the sites. Decorate it with @unskew.task.")
    return task
