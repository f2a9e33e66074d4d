"""What a query is, and the messages that carry one to the sites and bring their answers back."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import optree

from unskew.core.errors import InputError
from unskew.core.moments import ColumnStats, pooled
from unskew.core.tree import NAMESPACE, Tree, payload_bytes, record
from unskew.data.read_options import ReadOptions
from unskew.data.schema.schema import Schema
from unskew.data.splits.holdout_options import Holdout
from unskew.federation.aggregators.fixed_point import UNLIKE
from unskew.privacy.cells import Cells
from unskew.privacy.mask_key import MaskKey
from unskew.privacy.protections import Protections
from unskew.privacy.releases import Release

T = TypeVar("T")
Computed = dict[Release, Cells]


class Query(ABC, Generic[T]):
    """A question for the sites. A subclass is a `@record`, whose fields are sent to them.

    It says what to compute and how to combine the answers. Withholding, masking, transport and the
    privacy statement all follow from `releases`, and are no business of the query's.
    """

    releases: ClassVar[tuple[Release, ...]] = ()  # all that it may ever take from a site

    @abstractmethod
    def compute(self, site: Any) -> Computed:
        """Work out those of the releases that apply, at a site."""

    def combine(self, answers: "Answers") -> T:
        """Make the result, at the coordinator. By default that is the answers themselves."""
        return answers  # type: ignore[return-value]

    def check(self, released: Mapping[str, Tree]) -> None:
        """Raise ValueError, saying what was sent, if no honest site could have released this."""

    @property
    def common_part(self) -> Tree:
        """What all the sites must have been told alike, for their masks to cancel."""
        return self


class RowsQuery(Query[T]):
    """A query about a site's rows. Its `compute` gets a `SiteSplit`."""


class RunQuery(Query[T]):
    """A query within a run. Its `compute` gets the site's side of that run."""


@record
class DataSpec:
    """How rows are read and held out.

    In a private study, `codebook` says how each cell is read. `partition` matters only to a
    rehearsal's simulated sites, which repeat the simulation's split.
    """

    reading: ReadOptions
    holdout: Holdout
    normalize: bool = False
    codebook: Schema | None = None
    partition: tuple[str | None, int | None, int] = (None, None, 1)
    min_cell: int = 0


@record
class Ask:
    """A query on its way to one site.

    Attributes:
        query: What is asked.
        rules: The study's protections, to which the site adds its own. A run has them already.
        data: For a query about rows, how to read them.
        cohort: Under masks, the names of all the sites in the sum.
        keys: Under masks, those sites' one-time keys in turn, once the coordinator has them all.
    """

    query: Any
    rules: Protections | None = None
    data: DataSpec | None = None
    cohort: list[str] | None = None
    keys: list[MaskKey] | None = None

    def without_keys(self) -> "Ask":
        """Return what is asked. Only the keys differ when a sum is repeated."""
        return replace(self, keys=None)


@record
class Answer:
    """What a site sends.

    Attributes:
        clear: Its releases in the clear, by name.
        masked: Its part in a masked sum, which at a real site is `Masked`.
        key: Its key for the next sum, in its answer to `Terms` and to every sum. If a sum gets a
            key and nothing else, it must be asked for again.
    """

    clear: dict[str, Tree]
    masked: Any = None
    key: MaskKey | None = None


@dataclass(frozen=True)
class Answers:
    """The sites' answers to one query. `clear` goes by site number, and `masked` has the totals."""

    names: Sequence[str]
    clear: Mapping[int, Mapping[str, Tree]]
    masked: Mapping[str, Tree] = field(default_factory=dict)

    @property
    def released(self) -> list[str]:
        """The names of the releases that any site gave."""
        return list({name: None for parts in (*self.clear.values(), self.masked) for name in parts})

    @property
    def bytes_up(self) -> int:
        """What the sites sent. Each one's part in a masked sum is as large as the total."""
        return payload_bytes([*self.clear.values()]) + payload_bytes(self.masked) * len(self.clear)

    def by_site(self, release: Release) -> dict[str, Any]:
        """Return each site's own, by the site's name. A site that kept it is absent."""
        given = ((site, parts) for site, parts in self.clear.items() if release.name in parts)
        return {self.names[site]: parts[release.name] for site, parts in given}

    def total(self, release: Release) -> Any:
        """Return the sum over the sites, or None if they all kept it."""
        if release.name in self.masked:
            return self.masked[release.name]
        if not (parts := list(self.by_site(release).values())):
            return None
        try:
            return pooled(parts) if isinstance(parts[0], ColumnStats) else reduce(_add, parts)
        except ValueError:
            raise InputError(UNLIKE) from None


class Sites(Protocol):
    """The sites of a study, wherever they are: in this process, or at the end of a connection."""

    def answers(self, query: Query) -> Answers:
        """Put a query to all of them."""

    def ask(self, query: Query[T]) -> T:
        """Put a query to all of them, and combine their answers."""
        return query.combine(self.answers(query))


def _add(total: Tree, part: Tree) -> Tree:
    return optree.tree_map(operator.add, total, part, namespace=NAMESPACE)
