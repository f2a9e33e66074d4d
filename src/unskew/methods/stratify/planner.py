"""The server's plan for an epoch: which label comes next, and which site serves it.

It works on `counts`, the rows by site and placeholder. Knowing them, the server can tell when a
site will run out, so no round trip is spent on reserving rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Rng = np.random.Generator
Selection = Literal["uniform", "weighted", "remaining"]


@dataclass(frozen=True)
class Plan:
    """Entry i is served by `site[i]` with its `draw[i]`-th row of `label[i]`.

    Draws count from 0. One beyond the site's count means that its rows were reshuffled.
    """

    label: np.ndarray
    site: np.ndarray
    draw: np.ndarray


def shuffled_labels(frequencies: np.ndarray, rng: Rng) -> np.ndarray:
    return rng.permutation(np.repeat(np.arange(len(frequencies)), frequencies))


def plan_batch_mode(counts: np.ndarray, labels: np.ndarray, selection: Selection, rng: Rng) -> Plan:
    """Draw a site for each entry from those that still have rows of its label."""
    site, draw = np.empty_like(labels), np.empty_like(labels)
    for label, held in enumerate(counts.T):
        entries = np.flatnonzero(labels == label)
        for reuse, start in enumerate(range(0, len(entries), held.sum())):
            served = entries[start : start + held.sum()]
            sites, draws = (part[: len(served)] for part in _serving_order(held, selection, rng))
            site[served], draw[served] = sites, draws + reuse * held[sites]
    return Plan(labels, site, draw)


def _serving_order(
    held: np.ndarray, selection: Selection, rng: Rng
) -> tuple[np.ndarray, np.ndarray]:
    """Rows arrive after exponential waits, which has the law of drawing sites until each fails."""
    sites = np.repeat(np.arange(len(held)), held)
    first = (np.cumsum(held) - held)[sites]
    draws = np.arange(len(sites)) - first
    waits = rng.exponential(size=len(sites)) / _weights(selection, held[sites], draws)
    elapsed = np.concatenate([[0], np.cumsum(waits)])
    order = np.argsort(elapsed[1:] - elapsed[first], kind="stable")
    return sites[order], draws[order]


def _weights(selection: Selection, held: np.ndarray, used: np.ndarray) -> np.ndarray:
    return {"uniform": np.ones_like(held), "weighted": held, "remaining": held - used}[selection]


def plan_single_mode(
    counts: np.ndarray, labels: np.ndarray, selection: Selection, chunk_size: int, rng: Rng
) -> Plan:
    """Assign chunk by chunk, in long runs. An entry that its site cannot serve is put back."""
    queue = labels[::-1].tolist()
    pools = _Pools(counts, selection, rng)
    served: list[tuple[int, int, int]] = []
    previous: set[tuple[int, int]] | None = None
    while queue:
        chunk = [queue.pop() for _ in range(min(chunk_size, len(queue)))]
        candidates = {label: pools.candidates(label, previous) for label in sorted(set(chunk))}
        assigned = list(zip(chunk, longest_runs([candidates[c] for c in chunk], rng), strict=True))
        for label, site in assigned:
            draw = pools.take(label, site)
            if draw is None:
                queue.insert(rng.integers(len(queue) + 1), label)
            else:
                served.append((label, site, draw))
        previous = set(assigned)
    return Plan(*np.array(served).T)


def longest_runs(candidates: Sequence[set[int]], rng: Rng) -> Iterator[int]:
    """A site for each entry, with as few changes of site as the candidates allow."""
    start = 0
    while start < len(candidates):
        able, end = candidates[start], start + 1
        while end < len(candidates) and able & candidates[end]:
            able, end = able & candidates[end], end + 1
        yield from [sorted(able)[rng.integers(len(able))]] * (end - start)
        start = end


class _Pools:
    """Who may still be asked for each label. A site leaves a pool when it first fails to serve."""

    def __init__(self, counts: np.ndarray, selection: Selection, rng: Rng) -> None:
        self._counts = counts.T
        self._selection = selection
        self._rng = rng
        self._used = np.zeros_like(self._counts)
        self._reuses = np.zeros(len(self._counts), np.int64)
        self._open = self._counts > 0

    def candidates(self, label: int, previous: set[tuple[int, int]] | None) -> set[int]:
        weights = _weights(self._selection, self._counts[label], self._used[label])
        pool = np.flatnonzero(self._open[label] & (weights > 0)).tolist()
        if previous is None or len(pool) == 1:
            return set(pool)
        rested = [site for site in pool if (label, site) not in previous]
        rested = rested or [pool[self._rng.integers(len(pool))]]
        chances = weights[rested] / weights[rested].sum()
        return set(self._rng.choice(rested, len(rested), p=chances).tolist())

    def take(self, label: int, site: int) -> int | None:
        held, used = self._counts[label], self._used[label]
        if used[site] == held[site]:
            self._open[label, site] = False
            return None
        draw = int(self._reuses[label] * held[site] + used[site])
        used[site] += 1
        if used[site] == held[site] and (used == held).all():  # all are spent, so all reshuffle
            used[:], self._open[label] = 0, held > 0
            self._reuses[label] += 1
        return draw
