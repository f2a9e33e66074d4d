"""The coordinator of real sites. It has no data: all it knows of them, they have told it."""

from dataclasses import dataclass
from functools import cached_property

from unskew.certificates.shared_secret import Offer
from unskew.core.codec import encode
from unskew.core.errors import InputError, listed
from unskew.data.schema.schema import Schema
from unskew.deployment.checks import conforms
from unskew.deployment.coordinator.answers import SetupAnswers
from unskew.deployment.coordinator.link import Link
from unskew.deployment.messages import Sealed
from unskew.options.run import Options
from unskew.privacy.protections import Protections
from unskew.queries.base import Answers, Ask, DataSpec, Query, Sites
from unskew.queries.schema.agree import agree_on_schema
from unskew.queries.setup import KEYS, SIZES, TERMS, Keys, SiteSizes, Sizes, Terms
from unskew.runs.privacy import masking


@dataclass(frozen=True)
class Surveyed:
    """What the sites hold under one split: their `answers` to the `query` that prepares it."""

    query: Sizes
    answers: Answers

    @property
    def sites(self) -> list[SiteSizes]:
        return list(self.answers.by_site(SIZES).values())

    @property
    def schema(self) -> Schema:
        schema = self.query.agreement.schema if self.query.agreement else self.sites[0].schema
        assert schema is not None
        return schema


@dataclass(frozen=True)
class _SitesRows(Sites):
    """The sites, for queries about their rows as `data` has them read and split."""

    coordinator: "Coordinator"
    data: DataSpec

    def answers(self, query: Query) -> Answers:
        return self.coordinator.answers(query, self.data)


class Coordinator(Sites):
    """With `simulated`, the sites are a rehearsal's and hold a simulation's schema already."""

    def __init__(
        self,
        link: Link,
        options: Options,
        answers: SetupAnswers | None = None,
        *,
        simulated: bool = False,
    ) -> None:
        self.link, self.options = link, options
        self.names = list(link.transport.names)
        masking.check_cohort(options, len(self.names))
        self._answers = answers or SetupAnswers(link)
        self._simulated = simulated
        self._surveys: dict[bytes, Surveyed] = {}

    @cached_property
    def terms(self) -> list[Protections]:
        """What each site insists on."""
        return list(self._ask_all(Ask(Terms())).by_site(TERMS).values())

    @cached_property
    def rules(self) -> Protections:
        """What the study asks of every site.

        If one keeps its own results then all do, since the sum less the others' would be its own.
        """
        keeps_results = any(terms.keeps_results for terms in self.terms)
        asked = masking.study_rules(self.options, len(self.names))
        return asked | Protections(keeps_results=keeps_results)

    def answers(self, query: Query, data: DataSpec | None = None) -> Answers:
        """Put a query to all the sites, under the study's rules."""
        return self._ask_all(Ask(query, self.rules, data))

    def about(self, data: DataSpec) -> Sites:
        return _SitesRows(self, data)

    def survey(self, data: DataSpec, saved: Schema | None = None) -> Surveyed:
        """Agree on a schema, and have the sites apply it."""
        if (key := encode((data, saved))) in self._surveys:
            return self._surveys[key]
        if self._simulated:
            query = Sizes(data, None, saved)
        else:
            query = Sizes(
                data, agree_on_schema(self.about(data), data.reading, data.normalize, saved)
            )
        self._surveys[key] = surveyed = Surveyed(query, self.ask(query))
        if len({encode(site.schema) for site in surveyed.sites}) > 1:
            raise InputError("The sites did not take the same schema. Restart them.")
        if data.holdout.tests and not any(site.test for site in surveyed.sites):
            raise InputError("No site has a row to test on. Give the sites more rows.")
        return surveyed

    @cached_property
    def secret(self) -> Sealed:
        """The sites' secret, in envelopes that only they can open."""
        offers = self.ask(Keys()).by_site(KEYS)
        if odd := [site for site, offer in offers.items() if not conforms(offer, Offer)]:
            raise InputError(f"{listed(odd)} offered no key. Check that it runs this version.")
        keys = [offer.public_key for offer in offers.values()]  # the signatures differ each time
        needed = 0 if self.options.min_sites else None
        sealed = self._answers.ask({0: Ask(Keys(offers))}, keys, needed)
        return Sealed(offers[self.names[0]], sealed.by_site(KEYS)[self.names[0]])

    def _ask_all(self, ask: Ask) -> Answers:
        asks = dict.fromkeys(range(len(self.names)), ask)
        if ask.rules and ask.rules.masks and any(r.summed for r in ask.query.releases):
            return self.link.ask(asks, masked=True)
        return self._answers.ask(asks, ask, self.options.min_sites)
