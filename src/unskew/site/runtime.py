"""The one gate for all that leaves a site, whether the site is simulated or real."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from unskew.core.errors import Refusal
from unskew.core.tree import Tree
from unskew.privacy.cells import Cells, Noised, Pooled, Reply, check_update_size
from unskew.privacy.mask_key import MaskKey
from unskew.privacy.protections import Protections
from unskew.privacy.releases import Release, Route
from unskew.queries.base import Answer, Ask, Query
from unskew.queries.setup import Terms

EVERYONE = 10**12  # a threshold that no cell meets
NEEDS_MASKS = "It requires secure aggregation. Serve with --secure-aggregation."
NEEDS_EPSILON = "It requires differential privacy. Serve with --epsilon."
NEEDS_SCHEMA = "It gives no exact statistics in a private study. Serve with --schema."

Pay = Callable[[Any, Any, Protections, Callable[[], Tree]], Tree]


class Leaving(NamedTuple):
    """A release on its way out: what leaves in the `clear`, and the site's part in a masked sum."""

    release: Release
    route: Route
    clear: Tree = None
    summed: Tree = None


class Masks(Protocol):
    """A site's part in masked sums. A real site's is a `Masker`."""

    def check_cohort(self, names: Sequence[str], rules: Protections) -> None: ...

    def first_key(self) -> MaskKey | None: ...

    def mask(
        self,
        ask: Ask,
        context: bytes,
        summed: Mapping[str, Tree],
        people: int | None,
        rules: Protections,
    ) -> tuple[Any, MaskKey | None]:
        """Return the site's part in the sum, or None if it has none yet, and its next key."""


class SiteRuntime:
    """Runs a query and then checks its releases, withholds small cells, adds noise and masks.

    Args:
        terms: The protections that the site insists on, whatever a study asks.
        approved: The releases that its operator was shown. Default: any.
        masker: The site's part in masked sums.
        pay: Given a query, the site, the rules and a way to draw noisy sums, it charges the ledger.
        announce: It is told of each release before that leaves.
    """

    def __init__(
        self,
        terms: Protections,
        *,
        approved: Container[Release] | None = None,
        masker: Masks | None = None,
        pay: Pay = lambda query, site, rules, draw: draw(),
        announce: Callable[[Leaving], None] = lambda leaving: None,
    ) -> None:
        self._terms, self._approved, self._masker = terms, approved, masker
        self._pay, self._announce = pay, announce

    def answer(self, ask: Ask, site: Any, context: bytes = b"") -> Answer:
        """Return what may leave. Masks also bind the sites to one `context`, such as a run's."""
        query, asked = ask.query, ask.rules or Protections()
        rules = self._terms | asked
        self._check_ask(ask, asked, rules)
        clear, summed, people, leaving = {}, {}, None, []
        for release, cells in query.compute(site).items():
            route = release.route(rules)
            self._check_release(query, release, cells, route)
            if not route:
                if Route.MASKED in release.route(asked):  # the others' sum needs zeros from it
                    summed[release.name] = cells.withheld(EVERYONE)
                continue
            if isinstance(cells, Reply):
                people = cells.people
            is_exact = isinstance(cells, Pooled) and route == Route.MASKED
            value = None if is_exact else self._released(query, site, cells, rules)
            if Route.MASKED in route:
                summed[release.name] = cells.value if isinstance(cells, Pooled) else value
            elif isinstance(cells, Reply):
                check_update_size(people, rules.min_update)
            if Route.CLEAR in route:
                clear[release.name] = value
            leaving.append(
                Leaving(release, route, clear.get(release.name), summed.get(release.name))
            )
        masked, key = None, None
        if summed:
            assert self._masker is not None
            masked, key = self._masker.mask(ask, context, summed, people, rules)
            if masked is None:
                return Answer({}, key=key)
        elif isinstance(query, Terms) and self._masker is not None:
            key = self._masker.first_key()
        for told in leaving:
            self._announce(told)
        return Answer(clear, masked, key)

    def _released(self, query: Query, site: Any, cells: Cells, rules: Protections) -> Tree:
        draw = partial(cells.withheld, rules.min_cell)
        return self._pay(query, site, rules, draw) if isinstance(cells, Noised) else draw()

    def _check_ask(self, ask: Ask, asked: Protections, rules: Protections) -> None:
        """Refuse, before any work is done, an ask that falls short of the site's terms."""
        releases = ask.query.releases
        if self._terms.noise and not asked.noise and any(r.kind.exact for r in releases):
            raise Refusal(NEEDS_EPSILON)
        if not (rules.masks and any(release.summed for release in releases)):
            return
        # If its peers told their own results, the sum less those would be this site's.
        if not asked.masks or (self._terms.masks and not asked.keeps_results):
            raise Refusal(NEEDS_MASKS)
        if self._masker is None or ask.cohort is None:
            raise Refusal("It was asked for an unmasked reply in a study with secure aggregation.")
        self._masker.check_cohort(ask.cohort, rules)

    def _check_release(self, query: Query, release: Release, cells: Cells, route: Route) -> None:
        if release not in query.releases or not isinstance(cells, release.kind):
            raise TypeError(f"{type(query).__name__} computed '{release.name}' undeclared")
        if not (route or release.summed or release.result):  # the study cannot do without it
            raise Refusal(NEEDS_SCHEMA)
        if route and self._approved is not None and release not in self._approved:
            raise Refusal(f"Its operator has not accepted that its {release.name} leave.")
