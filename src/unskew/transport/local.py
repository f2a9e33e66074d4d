"""Sites that live in this process. Each passes its answers through the gate, as a real one does."""

from collections.abc import Mapping, Sequence
from typing import Any

from unskew.core.tree import Tree
from unskew.privacy.protections import Protections
from unskew.queries.base import Answers, Ask, Query, Sites
from unskew.site.runtime import SiteRuntime


class LocalSites(Sites):
    """`sites` has, by name, what each site's queries compute on.

    If the `rules` ask for masks, the answers have only the totals of what real sites would mask.
    No masks are drawn.
    """

    def __init__(self, sites: Mapping[str, Any], rules: Protections | None = None) -> None:
        self._sites, self._rules = sites, rules or Protections()
        self._runtime = SiteRuntime(Protections(), masker=_WithoutMasks())

    def answers(self, query: Query) -> Answers:
        names = list(self._sites)
        ask = Ask(query, self._rules, cohort=names)
        answers = [self._runtime.answer(ask, site) for site in self._sites.values()]
        parts = Answers(names, {site: answer.masked or {} for site, answer in enumerate(answers)})
        totals = {r.name: parts.total(r) for r in query.releases if r.name in parts.released}
        return Answers(names, {site: answer.clear for site, answer in enumerate(answers)}, totals)


class _WithoutMasks:
    """Gives a site's part in a sum as it is."""

    def check_cohort(self, names: Sequence[str], rules: Protections) -> None:
        pass

    def first_key(self) -> None:
        pass

    def mask(
        self,
        ask: Ask,
        context: bytes,
        summed: Mapping[str, Tree],
        people: int | None,
        rules: Protections,
    ) -> tuple[Mapping[str, Tree], None]:
        return summed, None
