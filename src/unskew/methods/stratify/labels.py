"""How labels are named between the sites and the server, without the server learning them.

Each site lists its labels in an order of its own. The server finds out which entries of different
lists are the same label, and from then on names a row by a ticket: its place in the site's deck.
"""

import hashlib
import hmac
from collections.abc import Hashable, Mapping, Sequence
from functools import partial

import numpy as np

from unskew.core.tree import record
from unskew.federation.site import Site
from unskew.methods.stratify.planner import Plan

Listing = Sequence[tuple[Hashable, int]]


@record(tag="methods.Census")
class LabelCounts:
    """By site and placeholder: the rows held, and where they start in the site's deck."""

    counts: np.ndarray
    offsets: np.ndarray

    def tickets(self, plan: Plan) -> np.ndarray:
        reuses, place = np.divmod(plan.draw, self.counts[plan.site, plan.label])
        return reuses * self.counts.sum(1)[plan.site] + self.offsets[plan.site, plan.label] + place


def label_counts_of(listings: Mapping[int, Listing]) -> LabelCounts:
    """Placeholders are numbered as they first appear, so the plan does not depend on the secret."""
    names = dict.fromkeys(name for listing in listings.values() for name, _ in listing)
    numbers = {name: number for number, name in enumerate(names)}
    counts, offsets = np.zeros((2, len(listings), len(numbers)), np.int64)
    for site, listing in listings.items():
        columns, held = [numbers[name] for name, _ in listing], [count for _, count in listing]
        counts[site, columns], offsets[site, columns] = held, np.cumsum(held) - held
    return LabelCounts(counts, offsets)


def own_listing(site: Site) -> list[tuple[int, int]]:
    """The site's labels and their counts, in an order that follows from its rows alone.

    An order by label or by the seed would give the labels away, and one by the secret would not
    repeat.
    """
    labels, first, counts = np.unique(site.labels, return_index=True, return_counts=True)
    # Coarse values, so that another machine's last digits give the same order.
    samples = site.inputs(site.rows[first]).bfloat16().float().cpu().numpy()
    digests = [
        hashlib.sha256(sample.tobytes() + place.tobytes()).digest()
        for sample, place in zip(samples, first, strict=True)
    ]
    order = sorted(range(len(labels)), key=digests.__getitem__)
    site.state["labels"] = labels[order].tolist()
    return list(zip(site.state["labels"], counts[order].tolist(), strict=True))


def pseudonym(secret: bytes, run_id: bytes, label: str) -> bytes:
    message = b"".join(len(part).to_bytes(4, "big") + part for part in (run_id, label.encode()))
    return hmac.digest(secret, message, "sha256")


def rows_for(site: Site, tickets: np.ndarray) -> np.ndarray:
    """The rows that `tickets` name in this epoch. Asking twice gives the same rows."""
    deck = site.memo("deck", lambda: _deck(site, 0))
    if max(tickets.tolist()) < len(deck):  # quicker than NumPy for a few
        return deck[tickets]
    reuses, places = np.divmod(tickets, len(deck))
    decks = {r: site.memo(r, partial(_deck, site, r)) for r in set(reuses.tolist())}
    return np.array([decks[reuse][place] for reuse, place in zip(reuses, places, strict=True)])


def _deck(site: Site, reuse: int) -> np.ndarray:
    rng, rows, labels = site.rng("deck", reuse), site.rows, site.labels
    return np.concatenate(
        [rng.permutation(rows[labels == label]) for label in site.state["labels"]]
    )
