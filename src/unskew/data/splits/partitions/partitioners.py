"""The partitioners. Each takes the cells' sizes, the number of clients and its one parameter.

`dirichlet`, `classes`, `quantity` and `mixed` follow NIID-Bench (Li, Diao, Chen and He, ICDE 2022),
`balanced_classes` follows FedAMD, and the two domain partitioners follow Stratify.
"""

import numpy as np

from unskew.core.errors import InputError
from unskew.data.splits.partitions.counts import Rng, cut, evenly


def iid(sizes: np.ndarray, clients: int, _: float, rng: Rng) -> np.ndarray:
    return evenly(sizes[0], np.ones(clients, bool))[None]


def quantity(sizes: np.ndarray, clients: int, alpha: float, rng: Rng) -> np.ndarray:
    return cut(sizes[0], _shares(alpha, np.ones(clients, bool), rng), rng)[None]


def dirichlet(sizes: np.ndarray, clients: int, alpha: float, rng: Rng) -> np.ndarray:
    """Class by class, leaving out the clients that already hold an even share of all rows."""
    counts = np.zeros((len(sizes), clients), np.int64)
    held = np.zeros(clients, np.int64)
    for label, size in enumerate(sizes):
        counts[label] = cut(size, _shares(alpha, held < sizes.sum() / clients, rng), rng)
        held += counts[label]
    return counts


def classes(sizes: np.ndarray, clients: int, count: float, rng: Rng) -> np.ndarray:
    return _split_evenly(sizes, _random_holders(len(sizes), clients, int(count), rng))


def balanced_classes(sizes: np.ndarray, clients: int, count: float, rng: Rng) -> np.ndarray:
    _check_slots(len(sizes), clients, int(count), "classes")
    return _split_evenly(sizes, _balanced_holders(len(sizes), clients, int(count), rng))


def mixed(sizes: np.ndarray, clients: int, alpha: float, rng: Rng) -> np.ndarray:
    labels = len(sizes)
    if clients < labels:
        holders = _random_holders(labels, clients, 2, rng)
    else:
        holders = np.zeros((labels, clients), bool)
        _check_slots(labels, clients, 2, "classes")
        for client in range(clients):
            if client % labels == 0:
                second = derangement(labels, rng)
            holders[[client % labels, second[client % labels]], client] = True
    _check_rows(sizes, holders)
    # One row each first, so that a holder really holds the class.
    rest = sizes - holders.sum(1)
    return holders + np.stack(
        [cut(size, _shares(alpha, row, rng), rng) for size, row in zip(rest, holders, strict=True)]
    )


def domains(sizes: np.ndarray, clients: int, count: float, rng: Rng) -> np.ndarray:
    """`sizes` is domains by classes. Each class of a domain is split among the domain's holders."""
    _check_slots(len(sizes), clients, int(count), "domains")
    holders = _balanced_holders(len(sizes), clients, int(count), rng)
    return _cut_domains(sizes, holders.astype(float), rng)


def domain_dirichlet(sizes: np.ndarray, clients: int, alpha: float, rng: Rng) -> np.ndarray:
    shares = np.stack([_shares(alpha, np.ones(clients, bool), rng) for _ in sizes])
    return _cut_domains(sizes, shares, rng)


def derangement(size: int, rng: Rng) -> np.ndarray:
    """A permutation that moves everything: one random cycle."""
    cycle = rng.permutation(size)
    moved = np.empty(size, np.int64)
    moved[cycle] = np.roll(cycle, -1)
    return moved


def _shares(alpha: float, open_to: np.ndarray, rng: Rng) -> np.ndarray:
    shares = rng.dirichlet(np.full(len(open_to), alpha)) * open_to
    if not shares.sum() > 0:  # at a tiny alpha one client takes all, and it may have been closed
        shares = np.zeros(len(open_to))
        shares[rng.choice(np.flatnonzero(open_to))] = 1
    return shares


def _cut_domains(sizes: np.ndarray, shares: np.ndarray, rng: Rng) -> np.ndarray:
    return np.stack(
        [cut(size, row, rng) for cells, row in zip(sizes, shares, strict=True) for size in cells]
    )


def _random_holders(labels: int, clients: int, count: int, rng: Rng) -> np.ndarray:
    """Client i holds class i mod L, then any class still without a holder, then others at random."""
    _check_slots(labels, clients, count, "classes")
    priority = rng.random((labels, clients))
    priority[np.arange(clients) % labels, np.arange(clients)] = 2
    unheld = rng.permutation(np.arange(clients, labels))
    priority[unheld, np.arange(len(unheld)) % clients] = 2
    holders = np.zeros((labels, clients), bool)
    np.put_along_axis(holders, np.argsort(-priority, axis=0)[:count], True, axis=0)
    return holders


def _balanced_holders(kinds: int, clients: int, count: int, rng: Rng) -> np.ndarray:
    holders = np.zeros((kinds, clients), bool)
    taken = np.zeros(kinds)
    for client in range(clients):
        holders[np.argsort(taken + rng.random(kinds))[:count], client] = True
        taken += holders[:, client]
    return holders


def _split_evenly(sizes: np.ndarray, holders: np.ndarray) -> np.ndarray:
    _check_rows(sizes, holders)
    return np.stack([evenly(size, row) for size, row in zip(sizes, holders, strict=True)])


def _check_slots(kinds: int, clients: int, count: int, noun: str) -> None:
    if count > kinds:
        raise InputError(
            f"A client cannot hold {count} {noun}: the data has {kinds}. Ask for fewer."
        )
    if count * clients < kinds:
        raise InputError(
            f"{clients} clients × {count} each = {count * clients} slots for {kinds} {noun}, so "
            f"some rows would be lost. Use at least {-(-kinds // count)} clients, or give each "
            f"{-(-kinds // clients)} {noun}."
        )


def _check_rows(sizes: np.ndarray, holders: np.ndarray) -> None:
    for size, wanted in zip(sizes, holders.sum(1), strict=True):
        if size < wanted:
            raise InputError(
                f"A class with {size} rows cannot be shared by {wanted} clients. Use fewer "
                "clients, or a Dirichlet partition."
            )
