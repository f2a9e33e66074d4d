"""What a method's server half sees. No data can be reached from here but through a task."""

from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from functools import cached_property

import numpy as np

from unskew.core.errors import InputError
from unskew.core.streams import Key, stream
from unskew.core.tree import Tree
from unskew.core.weights import Weights
from unskew.federation.engine import Each, Engine
from unskew.federation.sampler import sampled
from unskew.federation.site import POOL, Task
from unskew.training.config import TrainConfig
from unskew.training.private.step import not_covered


class Federation:
    """The sites, as a method's server code sees them. Their data is reached only through tasks.

    Attributes:
        sites: Their numbers, which index `names` and `sizes` (training rows).
        initial: The run's starting weights.
        secure: Whether the run has secure aggregation. Every task then goes to all the sites with
            the same arguments, and `ask` serves only tasks that return None.
        min_cell: The fewest people that a name, a count or a term of the model may rest on.
        exposes_sites: Whether the sites are real and their replies unmasked. `min_cell` then holds
            at each site, and otherwise for the total over the sites.
        by_files: Whether the study uses a mailbox, so that each exchange may take days.

    Example:
        >>> def round(self, model, fed):
        ...     return model + fed.mean(self.train, fed.cohort(), model)
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._context = context = engine.context
        self.sites = range(len(context.names))
        self.names = context.names
        self.sizes = context.sizes
        self.classes = context.classes
        self.input_shape = context.input_shape
        self.columns = context.columns  # for a table, the column that each input comes from
        self.initial = context.initial
        self.architecture = context.architecture
        self.per_round = context.per_round
        self.weighting = context.weighting
        self.outcome = context.outcome
        self.schema = context.schema
        self.secure = context.secure
        self.min_cell = context.min_cell
        self.exposes_sites = context.exposes_sites
        self.by_files = context.by_files
        self.answered: list[int] = []  # the sites in the latest sum or mean

    @property
    def rounds(self) -> int:
        """How many rounds the run has."""
        self._engine.length_was_read = True
        return self._context.rounds

    @property
    def round(self) -> int:
        """The round under way, from 0. It is -1 during `start` and `prepare`."""
        return self._engine.round

    @property
    def training(self) -> TrainConfig:
        """The training options, with this round's learning rate."""
        return self._context.training_in(self.round)

    @property
    def budget_spent(self) -> float:
        """The share of the run's budget that is used up; 0 if it has none."""
        return self._engine.budget_spent

    def note(self, text: str) -> None:
        """Tell the user something now, and keep it in the summary."""
        self._engine.note(text)

    def cohort(self) -> list[int]:
        """This round's sites. They follow from the seed and the round, whatever the method."""
        if self._context.schedule is not None:
            return sorted(self._context.schedule[self.round])
        if self._context.sampler is not None:
            return sampled(self._context.sampler, self, self._context.seed)
        if self.per_round == len(self.sites) or self._context.hides_sites:  # `mean` draws those
            return list(self.sites)
        drawn = self.rng("cohort").choice(len(self.sites), self.per_round, replace=False)
        return sorted(drawn.tolist())

    def mean(self, task: Task, sites: Iterable[int], *arguments: Tree) -> Tree:
        """Run `task` at `sites`, and average the tensors and numbers they return, under `shares`.

        The server needs no single reply for this. Afterwards `answered` lists the sites counted.
        """
        chosen = self._chosen(task, sites, arguments)
        if self._context.hides_sites:
            if len(chosen) < len(self.sites):
                not_covered("chooses among the sites")
            self.answered = chosen
            return self._engine.noised_mean(task, arguments)
        messages = self._engine.ask(task, chosen, arguments, self.shares(chosen))
        self.answered = list(messages)
        return self._engine.aggregator.combine(messages, self.shares(messages))

    def sum(self, task: Task, sites: Iterable[int], *arguments: Tree) -> Tree:
        """As `mean`, but it adds up the replies' tensors, arrays and numbers, without weights."""
        chosen = self._chosen(task, sites, arguments)
        if self._context.hides_sites:
            not_covered("takes a sum without noise")
        messages = self._engine.ask(task, chosen, arguments, dict.fromkeys(chosen, 1.0))
        self.answered = list(messages)
        return self._engine.aggregator.combine(messages, None)

    def ask(self, task: Task, sites: Iterable[int], *arguments: Tree) -> Mapping[int, Tree]:
        """Send `arguments` to `sites`, run `task` there, and return the replies in site order."""
        replies = self._engine.ask(task, self._chosen(task, sites, arguments), arguments)
        if self.secure and any(reply is not None for reply in replies.values()):
            raise InputError(unmasked_reply(task))
        if self._context.hides_sites and any(reply is not None for reply in replies.values()):
            not_covered("reads single sites' replies")
        return replies

    def relay(
        self, task: Task, visits: Sequence[tuple[int, Tree]], *carried: Tree
    ) -> tuple[int, Tree]:
        """Make the first of `visits` or more, and return how many, with the last reply.

        A visit is a site and an argument. `task` gets `carried` and that argument, and returns what
        is carried on. Each visit counts as an ask with a save point after it.
        """
        site, own = visits[0]
        several = self._engine.relay(task, visits, carried)
        return several or (1, self.ask(task, [site], *carried, own)[site])

    def ask_pool(self, task: Task, *arguments: Tree) -> Tree:
        """Run `task` on all sites' rows at once. Only a simulation can, and it counts no traffic."""
        if self._context.hides_sites:
            not_covered("pools the sites' rows")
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

    def other_initial(self, number: int) -> Weights:
        """The model built anew under a seed that follows from the run's and `number`."""
        assert self._context.reseeded is not None
        return self._context.reseeded(number)

    def shelf(self, name: str) -> MutableMapping[int, Tree]:
        """One value a site, kept at the server. It spills to disk and joins the checkpoints."""
        return self._engine.shelf(name)

    def rng(self, *purpose: Key) -> np.random.Generator:
        """A stream that depends on the seed, the round and `purpose` alone."""
        return stream(self._context.seed, "server", self.round, *purpose)

    def _chosen(self, task: Task, sites: Iterable[int], arguments: Sequence[Tree]) -> list[int]:
        _checked(task)
        chosen = sorted(set(map(int, sites)))
        if chosen and not 0 <= chosen[0] <= chosen[-1] < len(self.sites):
            raise InputError(f"A method asked a site outside 0 to {len(self.sites) - 1}.")
        if self.secure and (
            len(chosen) < len(self.sites)
            or getattr(task, "is_joint", False)
            or any(isinstance(argument, Each) for argument in arguments)
        ):
            raise InputError(
                f"Under --secure-aggregation, {task.__qualname__} must go to all the sites with "
                "the same arguments, and be no joint task. Ask fed.sites, without Each."
            )
        return chosen


def unmasked_reply(task: Task) -> str:
    return (
        f"{task.__qualname__} returns a reply to fed.ask, which --secure-aggregation would leave "
        "unmasked. Use fed.mean or fed.sum."
    )


def _checked(task: Task) -> Task:
    if not getattr(task, "is_task", False):
        name = getattr(task, "__qualname__", task)
        raise InputError(f"{name} is asked of the sites. Decorate it with @unskew.task.")
    return task
