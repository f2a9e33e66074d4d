"""Declaring a thing that may leave a site, and deciding in what form it does."""

from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any

from unskew.privacy.cells import Cells
from unskew.privacy.protections import Protections


class Route(Flag):
    """How a release reaches the coordinator. It may go both ways, or stay at the site."""

    KEPT = 0
    CLEAR = auto()
    MASKED = auto()


@dataclass(frozen=True)
class Release:
    """One thing that a query may take from a site. Two releases with one name are the same.

    Attributes:
        name: Its key in messages and in the audit log.
        text: What it is, in the words that the site's operator reads.
        kind: What the query computes, which decides how small cells are withheld.
        hint: The type of what leaves, against which the coordinator checks it.
        summed: Whether the study needs its total over the sites, so that it can be masked.
        result: Whether the study would also like each site's own, which a site may keep.
        of_labels: Whether it tells which classes the site holds.
    """

    name: str
    text: str = field(compare=False)
    kind: type[Cells] = field(compare=False)
    hint: Any = field(compare=False)
    summed: bool = field(default=False, compare=False)
    result: bool = field(default=False, compare=False)
    of_labels: bool = field(default=False, compare=False)

    def route(self, rules: Protections) -> Route:
        """Decide how it leaves. Both the gate and the privacy statement go by this."""
        if (rules.noise and self.kind.exact) or (rules.hides_labels and self.of_labels):
            return Route.KEPT
        by_site = Route.CLEAR if self.result and not rules.keeps_results else Route.KEPT
        if self.summed:
            return Route.MASKED | by_site if rules.masks else Route.CLEAR
        return by_site if self.result else Route.CLEAR
