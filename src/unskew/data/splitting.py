"""From a data set to each site's training, validation and test rows."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from unskew.core.errors import InputError, listed
from unskew.core.streams import seed_for, stream, torch_stream
from unskew.data import feature_skew
from unskew.data.dataset import Dataset, Rows
from unskew.data.federated import Federated, Scaling, Split
from unskew.data.partitions.counts import Rng
from unskew.data.partitions.deal import Deal, deal, deal_test_rows
from unskew.data.partitions.spec import Spec

CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Division:
    spec: Spec
    clients: int
    min_size: int = 1
    test_fraction: float = 0.2
    validation_fraction: float = 0
    normalize: bool = False
    seed: int = 0
    folds: int | None = None  # with `fold`, these replace `test_fraction`
    fold: int = 0


def divide(dataset: Dataset, how: Division) -> Federated:
    feature_skew.check(dataset, how.spec, how.clients)
    if how.spec.rotated and how.spec.deals_domains:
        dataset = _with_turned_domains(dataset, how)
    dealt = deal(dataset, how.spec, how.clients, how.min_size, stream(how.seed, "partition"))
    pool, owner = _as_seen(dataset.train, dealt.owner, dataset, how), dealt.owner
    divisor = 255 if pool.x.dtype == np.uint8 else 1

    def held_split(rows: Rows, owner: np.ndarray, chosen: np.ndarray, purpose: str) -> Split:
        chosen = chosen[np.argsort(owner[chosen], kind="stable")]
        x, y = torch.from_numpy(rows.x[chosen]), torch.from_numpy(rows.y[chosen])
        if how.spec.noise:  # drawn once, so that every method and round is scored on the same rows
            levels = feature_skew.noise_levels(owner[chosen], how.clients, how.spec.noise)
            draws = torch.randn(x.shape, generator=torch_stream(seed_for(how.seed, purpose)))
            x = x + draws * (levels * divisor).view(-1, *[1] * (x.ndim - 1))
        return Split(x, y, np.arange(len(chosen)), _starts(owner[chosen], how.clients))

    kept = np.arange(len(pool))
    if dataset.test is None:
        rng = stream(how.seed, "test")
        if how.folds:
            kept, held = hold_out_fold(owner, pool.y, how.folds, how.fold, rng)
        else:
            kept, held = hold_out(kept, owner, pool.y, how.test_fraction, rng)
        test, origin = held_split(pool, owner, held, "test"), "rows held out at each site"
    else:
        test_owner, origin = _test_owner(dataset, dataset.test, dealt, how)
        rows = _as_seen(dataset.test, test_owner, dataset, how)
        test = held_split(rows, test_owner, np.arange(len(rows)), "test")
    if not len(test.rows):
        raise InputError("Every site has one row, which leaves none to test on. Lower --clients.")
    rng = stream(how.seed, "validation")
    kept, held = hold_out(kept, owner, pool.y, how.validation_fraction, rng)
    kept = kept[np.argsort(owner[kept], kind="stable")]
    x = torch.from_numpy(np.require(pool.x, requirements=["C", "W"]))
    train = Split(x, torch.from_numpy(pool.y), kept, _starts(owner[kept], how.clients))
    noise = how.spec.noise
    return Federated(
        names=dealt.names,
        classes=dataset.classes,
        train=train,
        validation=held_split(pool, owner, held, "validation"),
        test=test,
        scaling=_standardising(train, divisor) if how.normalize else Scaling(divisor),
        noise=feature_skew.noise_levels(owner, how.clients, noise) if noise else None,
        test_origin=origin,
        notes=dealt.notes + _untested(test, dealt.names),
    )


def hold_out(
    rows: np.ndarray, owner: np.ndarray, y: np.ndarray, fraction: float, rng: Rng
) -> tuple[np.ndarray, np.ndarray]:
    """Split `rows` into kept and held, by site and stratified. Every site keeps at least one."""
    if fraction == 0:
        return rows, rows[:0]
    rows = rng.permutation(rows)
    rows = rows[np.lexsort((y[rows], owner[rows]))]
    site = owner[rows]
    sizes = np.bincount(site)
    wanted = np.minimum(np.maximum(np.round(fraction * sizes).astype(np.int64), 1), sizes - 1)
    # Evenly spaced picks from a site's rows in class order take each class in proportion.
    rank = np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[site]
    position = rank * wanted[site] + rng.integers(sizes)[site]
    held = (position + wanted[site]) // sizes[site] > position // sizes[site]
    return np.sort(rows[~held]), np.sort(rows[held])


def hold_out_fold(
    owner: np.ndarray, y: np.ndarray, folds: int, fold: int, rng: Rng
) -> tuple[np.ndarray, np.ndarray]:
    """As `hold_out`. Over all the folds each row is held once, unless it is its site's only one."""
    rows = rng.permutation(len(y))
    rows = rows[np.lexsort((y[rows], owner[rows]))]
    held = (np.arange(len(rows)) % folds == fold) & (np.bincount(owner)[owner[rows]] > 1)
    return np.sort(rows[~held]), np.sort(rows[held])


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
        return client_of_site[test.site], "each site's own test set"
    owner = deal_test_rows(dataset.train, dealt.owner, test, stream(how.seed, "test"))
    return owner, "the separate test set, shared out by each site's mix of classes"


def _starts(owner: np.ndarray, clients: int) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(np.bincount(owner, minlength=clients))])


def _standardising(train: Split, divisor: float) -> Scaling:
    total = squares = torch.zeros(train.x.shape[1], dtype=torch.float64)
    count = 0
    for rows in torch.from_numpy(train.rows).split(CHUNK_ROWS):
        values = train.x[rows].double().transpose(0, 1).flatten(1) / divisor
        total, squares = total + values.sum(1), squares + values.square().sum(1)
        count += values.shape[1]
    mean = total / count
    variance = squares / count - mean.square()
    deviation = torch.where(variance > 1e-12 * mean.square(), variance.sqrt(), 1)
    return Scaling(divisor, tuple(mean.tolist()), tuple(deviation.tolist()))


def _untested(test: Split, names: list[str]) -> list[str]:
    bare = [names[site] for site in np.flatnonzero(test.sizes == 0)]
    if not bare:
        return []
    return [f"These sites have no test rows, so figures by site leave them out: {listed(bare)}."]
