"""Sites that live in this process. Each passes its answers through the gate, as a real one does."""

from collections.abc import Mapping
from typing import Any

from unskew.privacy.protections import Protections
from unskew.queries.base import Answers, Ask, Query, T
from unskew.site.runtime import SiteRuntime


class LocalSites:
    """`sites` has, by name, what each site's queries compute on. No masks are drawn."""

    def __init__(self, sites: Mapping[str, Any], rules: Protections | None = None) -> None:
        self._sites, self._runtime = sites, SiteRuntime(rules or Protections())

    def ask(self, query: Query[T]) -> T:
        answers = (self._runtime.answer(Ask(query), site).clear for site in self._sites.values())
        return query.combine(Answers(list(self._sites), dict(enumerate(answers))))
