"""From a data set to each site's training, validation and test rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from unskew.core.errors import InputError, listed
from unskew.core.streams import seed_for, stream, torch_stream
from unskew.data import feature_skew, limits
from unskew.data.dataset import Dataset, Rows
from unskew.data.federated import Federated, Split
from unskew.data.holding import HELD_OUT, OWN_TEST, Holdout, federate, hold
from unskew.data.partitions.deal import Deal, deal, deal_test_rows
from unskew.data.partitions.spec import Spec
from unskew.data.schema.agreeing import agree


@dataclass(frozen=True)
class Division:
    spec: Spec
    clients: int
    min_size: int = 1
    normalize: bool = False
    holdout: Holdout = field(default_factory=Holdout)

    @property
    def seed(self) -> int:
        return self.holdout.seed


def divide(dataset: Dataset, how: Division) -> Federated:
    """Simulated sites take the steps of real ones: hold rows out, agree on a schema, apply it."""
    feature_skew.check(dataset, how.spec, how.clients)
    if how.spec.rotated and how.spec.deals_domains:
        dataset = _with_turned_domains(dataset, how)
    dealt = deal(dataset, how.spec, how.clients, how.min_size, stream(how.seed, "partition"))
    test_rows, test_owner, origin = None, None, HELD_OUT
    if dataset.test is not None:
        test_owner, origin = _test_owner(dataset, dataset.test, dealt, how)
        test_rows = _as_seen(dataset.test, test_owner, dataset, how)
    seen = replace(
        dataset, train=_as_seen(dataset.train, dealt.owner, dataset, how), test=test_rows
    )
    rows, tests = _by_site(dealt.owner, how.clients), _by_site(test_owner, how.clients)
    sites = [
        hold(seen, name, how.holdout, *own)
        for name, *own in zip(dealt.names, rows, tests, strict=True)
    ]
    if not any(len(site.test) for site in sites):
        raise InputError("Every site has one row, which leaves none to test on. Lower --clients.")
    agreement = agree(
        lambda asked: [s.answer(asked) for s in sites], dataset.reading, how.normalize
    )
    data = federate(sites, agreement)
    notes = dealt.notes + data.notes + _untested(data.test, dealt.names)
    data = replace(data, test_origin=origin, notes=notes)
    return _with_noise(data, dealt.owner, how) if how.spec.noise else data


def _by_site(owner: np.ndarray | None, clients: int) -> Sequence[np.ndarray | None]:
    if owner is None:
        return [None] * clients
    ends = np.cumsum(np.bincount(owner, minlength=clients))
    return np.split(np.argsort(owner, kind="stable"), ends[:-1])


def _with_noise(data: Federated, owner: np.ndarray, how: Division) -> Federated:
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


def _with_turned_domains(dataset: Dataset, how: Division) -> Dataset:
    def turned(rows: Rows, purpose: str) -> Rows:
        group = stream(how.seed, "domains", purpose).permutation(len(rows)) % how.spec.rotated
        return feature_skew.rotated(rows, group, how.spec.rotated)

    test = dataset.test and turned(dataset.test, "test")
    return replace(dataset, train=turned(dataset.train, "train"), test=test)


def _as_seen(rows: Rows, owner: np.ndarray, dataset: Dataset, how: Division) -> Rows:
    spec = how.spec
    if spec.rotated and not spec.deals_domains:
        group = feature_skew.group_of(owner, how.clients, spec.rotated)
        rows = feature_skew.rotated(rows, group, spec.rotated)
    if spec.swapped:
        group = feature_skew.group_of(owner, how.clients, spec.swapped)
        rows = feature_skew.swapped(rows, group, spec.swapped, len(dataset.classes), how.seed)
    return rows


def _test_owner(dataset: Dataset, test: Rows, dealt: Deal, how: Division) -> tuple[np.ndarray, str]:
    if how.spec.kind == "natural" and test.site is not None and dataset.train.site is not None:
        client_of_site = np.empty(len(dataset.sites), np.int64)
        client_of_site[dataset.train.site] = dealt.owner
        return client_of_site[test.site], OWN_TEST
    owner = deal_test_rows(dataset.train, dealt.owner, test, stream(how.seed, "test"))
    return owner, "the separate test set, shared out by each site's mix of classes"


def _untested(test: Split, names: list[str]) -> list[str]:
    bare = [names[site] for site in np.flatnonzero(test.sizes == 0)]
    if not bare:
        return []
    return [f"These sites have no test rows, so figures by site leave them out: {listed(bare)}."]
