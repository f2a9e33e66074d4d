"""What every engine provides."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from unskew.core.tree import Tree
from unskew.federation.aggregators.base import Aggregator
from unskew.federation.context import RunContext
from unskew.federation.site import Task


@dataclass(frozen=True)
class Each:
    """An argument of a task that differs by site.

    Args:
        value_for: Gives a site's value from its number. It is called as the value is sent.

    Example:
        >>> fed.ask(self.train, fed.cohort(), unskew.Each(lambda site: models[site]))
    """

    value_for: Callable[[int], Tree]


class Engine(Protocol):
    context: RunContext
    aggregator: Aggregator
    length_was_read: bool

    @property
    def round(self) -> int: ...

    @property
    def budget_spent(self) -> float: ...

    def note(self, text: str) -> None: ...

    def ask(
        self,
        task: Task,
        sites: Sequence[int],
        arguments: Sequence[Tree],
        shares: Mapping[int, float] | None = None,
    ) -> Mapping[int, Tree]:
        """Run `task` at each site. The replies come in the order of `sites`.

        With `shares` they are meant for the aggregator, and each site encodes its own.
        """

    def noised_mean(self, task: Task, arguments: Sequence[Tree]) -> Tree:
        """The mean of the clipped updates of a secret cohort, with noise."""

    def relay(
        self, task: Task, visits: Sequence[tuple[int, Tree]], carried: Tree
    ) -> tuple[int, Tree] | None:
        """As `Federation.relay`, or None if it has no quicker way than an ask for each visit."""

    def shelf(self, name: str) -> MutableMapping[int, Tree]:
        """The server's storage for one value a site."""
