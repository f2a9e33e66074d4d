"""The queries that set a study up: a site's terms, the sizes of its parts, and its keys."""

from collections.abc import Mapping
from typing import Any, Protocol

import torch

from unskew.core.tree import Tree, record
from unskew.data import limits
from unskew.data.dataset import Dataset
from unskew.data.federated import FederatedDataset
from unskew.data.schema.schema import Agreement, Schema
from unskew.privacy.cells import Counts, Public, Tally
from unskew.privacy.protections import Protections
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, DataSpec, Query
from unskew.queries.schema.census import CLASS_COUNTS


@record
class SiteSizes:
    """The rows of each part. Only a rehearsal's simulated site, which has its own, gives a schema."""

    train: int
    validation: int
    test: int
    whole_numbers: bool
    test_origin: str
    has_test_set: bool
    augmentation: str
    digest: str
    schema: Schema | None = None


TERMS = Release(
    "terms",
    "Its name and protections, when it answers, and why it stops, in words that quote no data",
    Public,
    Protections,
)
SIZES = Release(
    "sizes", "Its numbers of rows, and a keyed digest that shows if they change", Public, SiteSizes
)
KEYS = Release("keys", "Public keys, and a secret that only the other sites can open", Public, Any)


class JoinedSite(Protocol):
    """What these queries need of a real site."""

    terms: Protections
    secret_holder: Any

    def prepared(self, query: "Sizes") -> tuple[FederatedDataset, Dataset, str]:
        """Return its rows as inputs, what they were read from, and a keyed digest of that."""


@record
class Terms(Query[Answers]):
    """What does the site insist on?"""

    releases = (TERMS,)

    def compute(self, site: JoinedSite) -> Computed:
        return {TERMS: Public(site.terms)}


@record
class Sizes(Query[Answers]):
    """Apply the agreed schema. Simulated sites get none, but perhaps that which `--init` saved."""

    data: DataSpec
    agreement: Agreement | None
    saved: Schema | None = None

    releases = SIZES, CLASS_COUNTS

    def compute(self, site: JoinedSite) -> Computed:
        data, dataset, digest = site.prepared(self)
        train, schema = data.train, data.agreement.schema
        sizes = SiteSizes(
            train=len(train.rows),
            validation=len(data.validation.rows),
            test=len(data.test.rows),
            whole_numbers=train.x.dtype == torch.int64 and data.noise is None,
            test_origin=data.test_origin,
            has_test_set=dataset.test is not None,
            augmentation=dataset.augmentation,
            digest=digest,
            schema=None if self.agreement else schema,
        )
        if schema.public or not schema.classes:
            return {SIZES: Public(sizes)}
        tally = Tally.of(schema.classes, train.labels[train.rows], train.groups_of(train.rows))
        return {SIZES: Public(sizes), CLASS_COUNTS: Counts(tally)}

    def check(self, released: Mapping[str, Tree]) -> None:
        sizes, by_class = released[SIZES.name], released.get(CLASS_COUNTS.name)
        if (schema := self.agreement.schema if self.agreement else sizes.schema) is None:
            raise ValueError("no schema")
        if by_class is not None and by_class.shape != (len(schema.classes),):
            raise ValueError("label counts of the wrong shape")
        counts = [sizes.train - 1, sizes.validation, sizes.test]
        counts += [] if by_class is None else by_class.tolist()
        if min(counts) < 0 or max(counts) > limits.CELLS:
            raise ValueError("impossible counts of rows")


@record
class Keys(Query[Answers]):
    """Offer a key for the sites' shared secret or, given all their `offers`, seal it for each."""

    offers: dict[str, Any] | None = None

    releases = (KEYS,)

    def compute(self, site: JoinedSite) -> Computed:
        if self.offers is None:
            return {KEYS: Public(site.secret_holder.offer())}
        return {KEYS: Public(site.secret_holder.seal([*self.offers], [*self.offers.values()]))}
