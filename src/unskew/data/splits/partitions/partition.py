"""Partitioning training rows by a spec, and test rows to match."""

from dataclasses import dataclass

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.data.dataset import Dataset, Rows
from unskew.data.splits.partitions import partitioners
from unskew.data.splits.partitions.counts import Rng, cut, hand_out, tabulate, top_up
from unskew.data.splits.partitions.own import Partitioner, owners_by
from unskew.data.splits.partitions.spec import PartitionSpec, parse
from unskew.outcomes.base import Outcome

DEFAULT_CLIENTS = 10
MOST_DRAWS = 20

PARTITIONERS = {
    "iid": partitioners.iid,
    "quantity": partitioners.quantity,
    "dirichlet": partitioners.dirichlet,
    "classes": partitioners.classes,
    "balanced-classes": partitioners.balanced_classes,
    "mixed": partitioners.mixed,
    "domains": partitioners.domains,
    "domain-dirichlet": partitioners.domain_dirichlet,
}
FIXED_CLASSES = {"classes", "balanced-classes", "mixed", "domains"}


@dataclass(frozen=True)
class Partition:
    owner: np.ndarray
    names: list[str]
    notes: list[str]


def choose_partition(text: str | None, has_sites: bool, outcome: Outcome) -> PartitionSpec:
    """The one that `text` names, or else the usual one for such data."""
    has_classes = outcome.kind == "classes"
    spec = parse(text or ("natural" if has_sites else "dirichlet:0.5" if has_classes else "iid"))
    if spec.needs_classes and not has_classes:
        raise InputError(
            f"The partition {spec} needs classes, and the outcome is {outcome.kind}. Choose "
            "natural, iid, quantity, noise or one by domains."
        )
    return spec


def default_clients(sites: int, spec: PartitionSpec) -> int:
    return sites if spec.kind == "natural" and sites else DEFAULT_CLIENTS


def partition(
    dataset: Dataset,
    spec: PartitionSpec,
    clients: int,
    minimum: int,
    rng: Rng,
    own: Partitioner | None = None,
) -> Partition:
    rows = dataset.train
    if clients * minimum > len(rows):
        raise InputError(
            f"{clients:,} clients × at least {minimum:,} rows = {clients * minimum:,} rows, but the "
            f"data has {len(rows):,}. Lower --clients or --min-size."
        )
    if own is not None:
        return Partition(owners_by(own, rows.y, clients, minimum, rng), _numbered(clients), [])
    if spec.kind == "natural":
        return _natural(dataset, clients, minimum, rng)
    cell, sizes = _cells(rows, dataset.outcome.strata(rows.y), spec)
    for _ in range(MOST_DRAWS):
        counts = PARTITIONERS[spec.kind](sizes, clients, spec.value, rng)
        if not (short := int((counts.sum(0) < minimum).sum())):
            break
    moved = top_up(counts, minimum, own_cells_only=spec.kind in FIXED_CLASSES)
    if (smallest := counts.sum(0).min()) < minimum:
        raise InputError(
            f"Under {spec} a client gets {smallest} rows, and what it holds has none to spare for "
            f"the minimum of {minimum}. Lower --clients or --min-size."
        )
    note = (
        f"No draw of {spec} gave every client {minimum} or more rows, so {short:,} of {clients:,} "
        f"were topped up with {moved:,} rows from larger clients."
    )
    return Partition(hand_out(counts, cell, rng), _numbered(clients), [note] if moved else [])


def partition_test_rows(
    train: Rows, owner: np.ndarray, test: Rows, outcome: Outcome, rng: Rng
) -> np.ndarray:
    """Share a common test set so that each site is tested on its own mix of classes and domains."""
    clients = int(owner.max()) + 1
    cell = outcome.strata(np.concatenate([train.y, test.y]))
    if train.domain is not None and test.domain is not None:
        cell = cell + np.concatenate([train.domain, test.domain]) * (cell.max() + 1)
    train_cell, test_cell = np.split(cell, [len(train)])
    held = tabulate(train_cell, owner, cell.max() + 1, clients)
    counts = np.stack(
        [
            cut(size, shares if shares.any() else held.sum(0), rng)
            for size, shares in zip(np.bincount(test_cell, minlength=len(held)), held, strict=True)
        ]
    )
    if len(test) >= clients:
        _give_everyone_a_row(counts, held)
    return hand_out(counts, test_cell, rng)


def _give_everyone_a_row(counts: np.ndarray, held: np.ndarray) -> None:
    sizes = counts.sum(0)
    for client in np.flatnonzero(sizes == 0):
        for cell in np.argsort(-held[:, client])[: np.count_nonzero(held[:, client])]:
            offers = np.minimum(counts[cell], sizes - 1)
            if offers.max() > 0:
                counts[cell, [offers.argmax(), client]] += (-1, 1)
                sizes[[offers.argmax(), client]] += (-1, 1)
                break


def _cells(rows: Rows, strata: np.ndarray, spec: PartitionSpec) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cell, and the cells' sizes in the shape that the partitioner takes."""
    if spec.kind in ("iid", "quantity"):
        return np.zeros(len(rows), np.int64), np.array([len(rows)])
    _, label, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    if not spec.deals_domains:
        return label, sizes
    if rows.domain is None:
        raise InputError(
            f"The partition {spec} needs domains, and the data has none. Name them with --domain "
            f"or a 'domain' array, or make some from images: {spec}+rotated:4."
        )
    present, domain = np.unique(rows.domain, return_inverse=True)
    return domain * len(sizes) + label, tabulate(domain, label, len(present), len(sizes))


def _natural(dataset: Dataset, clients: int, minimum: int, rng: Rng) -> Partition:
    site, names, notes = dataset.train.site, dataset.sites, []
    if site is None:
        raise InputError(
            f"{dataset.name} names no sites, so it has no natural partition. Choose another, such "
            "as dirichlet:0.5, or give one --data for each site."
        )
    if clients > len(names):
        raise InputError(
            f"The data has {len(names)} sites, not {clients}. Drop --clients, or split the rows "
            "anew with --partition."
        )
    if clients < len(names):
        notes = [f"The data's {len(names):,} sites were merged at random into {clients:,} clients."]
        site, names = (rng.permutation(len(names)) % clients)[site], _numbered(clients)
    if (small := np.flatnonzero(np.bincount(site) < minimum)).size:
        raise InputError(
            f"These sites have fewer than {minimum} rows: {listed(names[i] for i in small)}. Lower "
            "--min-size, or leave them out."
        )
    return Partition(site, names, notes)


def _numbered(clients: int) -> list[str]:
    return [str(client) for client in range(clients)]
