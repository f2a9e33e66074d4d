"""What every engine provides."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from unskew.core.tree import Tree
from unskew.federation.setting import Setting
from unskew.federation.site import Task


@dataclass(frozen=True)
class Each:
    """An argument of `ask` that differs by site. `value_for(site)` is called as it is sent."""

    value_for: Callable[[int], Tree]


class Engine(Protocol):
    setting: Setting

    @property
    def round(self) -> int: ...

    @property
    def budget_spent(self) -> float: ...

    def note(self, text: str) -> None: ...

    def ask(
        self, task: Task, sites: Sequence[int], arguments: Sequence[Tree]
    ) -> Mapping[int, Tree]:
        """Run `task` at each site. The replies come in the order of `sites`."""

    def shelf(self, name: str) -> MutableMapping[int, Tree]:
        """The server's storage for one value a site."""
