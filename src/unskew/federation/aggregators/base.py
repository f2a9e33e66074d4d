"""What an aggregator provides."""

from collections.abc import Mapping
from typing import Protocol

from unskew.core.tree import Tree


class Aggregator(Protocol):
    """Makes a sum or a mean of the sites' replies: one half runs at each site, one at the server."""

    def encode(self, reply: Tree, site: int, share: float) -> Tree:
        """What a site sends in place of its `reply`. `share` is its weight in a mean, 1 in a sum."""

    def combine(self, messages: Mapping[int, Tree], shares: Mapping[int, float] | None) -> Tree:
        """The mean under `shares`, or without them the sum. The messages come in site order."""
