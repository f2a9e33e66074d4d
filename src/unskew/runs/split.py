"""From a data set to each site's training, validation and test rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from unskew.core.errors import InputError, listed
from unskew.core.groups import grouped
from unskew.core.notes import Note
from unskew.core.streams import seed_for, stream, torch_stream
from unskew.data import limits
from unskew.data.checks.whole_dataset import empty_class_notes
from unskew.data.dataset import Dataset, Rows
from unskew.data.federated import FederatedDataset, Split
from unskew.data.names import is_number
from unskew.data.readers.known.catalogue import KNOWN
from unskew.data.schema.schema import Schema
from unskew.data.splits import feature_skew
from unskew.data.splits.groups import row_per_group, with_groups_by_site
from unskew.data.splits.holdout import HELD_OUT, OWN_TEST, Holdout, SiteSplit, federate, split_site
from unskew.data.splits.partitions.own import Partitioner
from unskew.data.splits.partitions.partition import Partition, partition, partition_test_rows
from unskew.data.splits.partitions.spec import PartitionSpec
from unskew.privacy.cells import Tally
from unskew.privacy.protections import Protections
from unskew.queries.schema.agree import agree_on_schema
from unskew.queries.schema.pooled import Pool
from unskew.transport.local import LocalSites


@dataclass(frozen=True)
class SplitSpec:
    spec: PartitionSpec
    clients: int
    min_size: int = 1
    normalize: bool = False
    holdout: Holdout = field(default_factory=Holdout)
    own: Partitioner | None = None  # the function that `spec` names
    min_cell: int = 0

    @property
    def seed(self) -> int:
        return self.holdout.seed


def split_dataset(
    dataset: Dataset, how: SplitSpec, saved: Schema | None = None
) -> FederatedDataset:
    """Simulated sites take the steps of real ones: hold rows out, agree on a schema, apply it."""
    feature_skew.check(dataset, how.spec, how.clients)
    dataset = with_groups_by_site(dataset)
    if how.spec.rotated and how.spec.deals_domains:
        dataset = _with_turned_domains(dataset, how)
    assigned = _partition(dataset, how)
    test_rows, test_owner, origin = None, None, HELD_OUT
    if dataset.test is not None:
        test_owner, origin = _test_owner(dataset, dataset.test, assigned, how)
        test_rows = _as_seen(dataset.test, test_owner, dataset, how)
    seen = replace(
        dataset, train=_as_seen(dataset.train, assigned.owner, dataset, how), test=test_rows
    )
    rows, tests = _by_site(assigned.owner, how.clients), _by_site(test_owner, how.clients)
    sites = [
        split_site(seen, name, how.holdout, *own)
        for name, *own in zip(assigned.names, rows, tests, strict=True)
    ]
    if how.holdout.tests and not any(len(site.test) for site in sites):
        if dataset.train.group is not None:
            raise InputError(
                "Every site has one group, which leaves none to test on. --group should name the "
                "patient, and --site the hospital."
            )
        raise InputError("Every site has one row, which leaves none to test on. Lower --clients.")
    holders, rules = _holders(sites, how), Protections(min_cell=how.min_cell)
    pool = _pool([*holders.values()], assigned.owner, rules)
    agreement = agree_on_schema(
        LocalSites(holders, rules), dataset.reading, how.normalize, saved, pool
    )
    if not (saved and saved.public):
        _check_rare_classes(dataset, how.min_cell)
    data = federate(sites, agreement)
    notes = assigned.notes + data.notes + _untested(data.test, assigned.names, how.holdout)
    notes += empty_class_notes(dataset)
    data = replace(data, test_origin=origin, notes=notes)
    return _with_noise(data, assigned.owner, how) if how.spec.noise else data


def _holders(sites: Sequence[SiteSplit], how: SplitSpec) -> dict[str, SiteSplit]:
    """Return those who answer the schema's queries, each under the small-cell rule.

    A site that the data names answers for itself, as a real one would. A partition's clients, and
    sites too small to be real ones, answer as one: only the model file leaves a simulation.
    """
    dataset, protects, is_natural = sites[0].dataset, how.min_cell > 1, how.spec.kind == "natural"
    sites = [replace(site, rows_are_people=dataset.reading.groups_are_clusters) for site in sites]
    apart = grouped(
        sites, lambda s: not protects or (is_natural and s.count_people() >= how.min_cell)
    )
    holders = apart.get(True, [])
    if together := apart.get(False):
        holders.append(_as_one(together))
    return {
        site.name: replace(
            site,
            public_classes=dataset.classes,
            categorical=dataset.reading.categorical,
            drops_identifiers=protects,
        )
        for site in holders
    }


def _as_one(sites: Sequence[SiteSplit]) -> SiteSplit:
    name, rows = listed((site.name for site in sites), 3), [site.train for site in sites]
    return replace(sites[0], name=name, train=np.sort(np.concatenate(rows)))


def _pool(holders: Sequence[SiteSplit], owner: np.ndarray, rules: Protections) -> Pool | None:
    """Return all the `holders` as one, if the small-cell rule may hide something common at each."""
    if len(holders) < 2 or rules.min_cell < 2:
        return None
    everyone = _as_one(holders)
    by_site = replace(everyone.dataset, train=replace(everyone.dataset.train, group=owner))
    return Pool(
        by_person=LocalSites({"all": everyone}, rules),
        by_site=LocalSites(
            {"all": replace(everyone, dataset=by_site, rows_are_people=False)}, rules
        ),
    )


def _check_rare_classes(dataset: Dataset, min_cell: int) -> None:
    """Refuse a class whose name, in the model file, would point at a few people."""
    is_numbered = dataset.form != "table" and all(map(is_number, dataset.classes))
    is_public = is_numbered or dataset.name in KNOWN or dataset.reading.label_above is not None
    if min_cell < 2 or is_public or not dataset.classes:
        return
    parts = filter(None, (dataset.train, dataset.test))
    by_row = dataset.reading.groups_are_clusters
    people = sum(Tally.of(dataset.classes, r.y, None if by_row else r.group).people for r in parts)
    if rare := [
        f"'{dataset.classes[n]}'" for n in np.flatnonzero((people > 0) & (people < min_cell))
    ]:
        raise InputError(
            f"Fewer than {min_cell} people have the label {listed(rare)}, whose name would go into "
            "the model file. Correct it in the data. If the classes are public, merge it with "
            "--recode or list them in a --schema file. For data that is not about people, give "
            "--min-cell 0."
        )


def _partition(dataset: Dataset, how: SplitSpec) -> Partition:
    """Groups go to clients whole, so the partition and `min_size` then count groups."""
    rng = stream(how.seed, "partition")
    if dataset.train.group is None or how.spec.kind == "natural":
        return partition(dataset, how.spec, how.clients, how.min_size, rng, how.own)
    groups, place = row_per_group(dataset.train, dataset.outcome.strata(dataset.train.y))
    if how.clients * how.min_size > len(groups):
        raise InputError(
            f"{how.clients:,} clients need at least {how.min_size:,} groups each, but the data has "
            f"{len(groups):,}. Lower --clients or --min-size."
        )
    assigned = partition(
        replace(dataset, train=groups), how.spec, how.clients, how.min_size, rng, how.own
    )
    return replace(assigned, owner=assigned.owner[place])


def _by_site(owner: np.ndarray | None, clients: int) -> Sequence[np.ndarray | None]:
    if owner is None:
        return [None] * clients
    ends = np.cumsum(np.bincount(owner, minlength=clients))
    return np.split(np.argsort(owner, kind="stable"), ends[:-1])


def _with_noise(data: FederatedDataset, owner: np.ndarray, how: SplitSpec) -> FederatedDataset:
    def disturbed(split: Split, purpose: str) -> Split:
        """Drawn once, so that every method and round is scored on the same rows."""
        what = f"With noise, the {purpose} rows would have {{}} cells"
        limits.check(math.prod(split.x.shape), limits.CELLS, what, "Drop the noise.")
        x = split.x[split.rows]
        levels = feature_skew.noise_levels(split.owner, how.clients, how.spec.noise)
        draws = torch.randn(x.shape, generator=torch_stream(seed_for(how.seed, purpose)))
        spread = (levels * data.scaling.divisor).view(-1, *[1] * (x.ndim - 1))
        return replace(split, x=x + draws * spread)

    return replace(
        data,
        validation=disturbed(data.validation, "validation"),
        test=disturbed(data.test, "test"),
        noise=feature_skew.noise_levels(owner, how.clients, how.spec.noise),
    )


def _with_turned_domains(dataset: Dataset, how: SplitSpec) -> Dataset:
    def turned(rows: Rows, purpose: str) -> Rows:
        groups, place = row_per_group(rows, dataset.outcome.strata(rows.y))
        domain = stream(how.seed, "domains", purpose).permutation(len(groups)) % how.spec.rotated
        return feature_skew.rotated(rows, domain[place], how.spec.rotated)

    test = dataset.test and turned(dataset.test, "test")
    return replace(dataset, train=turned(dataset.train, "train"), test=test)


def _as_seen(rows: Rows, owner: np.ndarray, dataset: Dataset, how: SplitSpec) -> Rows:
    spec = how.spec
    if spec.rotated and not spec.deals_domains:
        group = feature_skew.group_of(owner, how.clients, spec.rotated)
        rows = feature_skew.rotated(rows, group, spec.rotated)
    if spec.swapped:
        group = feature_skew.group_of(owner, how.clients, spec.swapped)
        rows = feature_skew.swapped(rows, group, spec.swapped, len(dataset.classes), how.seed)
    return rows


def _test_owner(
    dataset: Dataset, test: Rows, assigned: Partition, how: SplitSpec
) -> tuple[np.ndarray, str]:
    if how.spec.kind == "natural" and test.site is not None and dataset.train.site is not None:
        client_of_site = np.empty(len(dataset.sites), np.int64)
        client_of_site[dataset.train.site] = assigned.owner
        return client_of_site[test.site], OWN_TEST
    groups, place = row_per_group(test, dataset.outcome.strata(test.y))
    owner = partition_test_rows(
        dataset.train, assigned.owner, groups, dataset.outcome, stream(how.seed, "test")
    )
    share = "mix of classes" if dataset.classes else "size"
    return owner[place], f"the separate test set, shared out by each site's {share}"


def _untested(test: Split, names: list[str], holdout: Holdout) -> list[str]:
    bare = [names[site] for site in np.flatnonzero(test.sizes == 0)]
    if len(bare) in (0, len(names)):
        return []
    if holdout.folds:
        text = f"Some sites have too few rows to be tested in every fold, such as {listed(bare)}."
        return [Note(text, topic="untested in a fold")]
    return [f"These sites have no test rows, so figures by site leave them out: {listed(bare)}."]
