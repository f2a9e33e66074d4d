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


@dataclass
class Cost:
    """Bytes are those of the values sent. A round trip is one ask, however many sites it reaches."""

    bytes_up: int = 0
    bytes_down: int = 0
    round_trips: int = 0
    gradient_samples: int = 0


class Engine(Protocol):
    setting: Setting

    @property
    def round(self) -> int: ...

    def ask(
        self, task: Task, sites: Sequence[int], arguments: Sequence[Tree]
    ) -> Mapping[int, Tree]:
        """Run `task` at each site. The replies come in the order of `sites`."""

    def shelf(self, name: str) -> MutableMapping[int, Tree]:
        """The server's storage for one value a site."""
