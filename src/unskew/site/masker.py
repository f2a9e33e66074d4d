"""A site's part in a masked sum. It holds one key at a time, in memory alone, and uses it once.

One attempt takes two messages each way: an ask and a `SumOffer`, then all the offers and `Masked`.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from unskew.certificates.bundle import Bundle
from unskew.certificates.shared_secret import Offer, is_signed, signed_offer
from unskew.core.codec import encode
from unskew.core.errors import Refusal, printable
from unskew.core.moments import ColumnStats
from unskew.core.tree import Tree, record
from unskew.federation.aggregators.fixed_point import Encoded, to_words
from unskew.privacy.cells import check_update_size
from unskew.privacy.masks import add_masks, context_of, joined
from unskew.privacy.protections import Protections
from unskew.privacy.words import Words, to_wide
from unskew.queries.base import Ask
from unskew.site.cohort import Cohort


@record
class SumOffer:
    """A signed key, the form of each release in the sum, and the people behind any update."""

    key: Offer
    forms: dict[str, bytes]
    people: int | None = None


@record
class MaskRequest:
    attempt: bytes
    offers: list[SumOffer]  # in the order of the cohort's names


@record
class Masked:
    """The releases' words in turn, and last a word that adds up to the number of sites."""

    narrow: np.ndarray
    wide: bytes


@record
class KeyLost:
    """The site has restarted since its offer, or has used the key."""


@dataclass(frozen=True)
class _Attempt:
    ask: Ask
    rules: Protections
    context: bytes
    key: X25519PrivateKey
    offer: SumOffer
    words: Words


class Masker:
    def __init__(self, bundle: Bundle, cohort: Cohort) -> None:
        self._bundle, self._cohort = bundle, cohort
        self._attempt: _Attempt | None = None

    def check_cohort(self, names: Sequence[str], rules: Protections) -> None:
        self._cohort.check_names(names, pins=rules.keeps_results)

    def offer(
        self,
        ask: Ask,
        context: bytes,
        summed: Mapping[str, Tree],
        people: int | None,
        rules: Protections,
    ) -> SumOffer:
        """Turn the releases in `summed` into words, and offer a key for masking them."""
        names, key = ask.cohort or [], X25519PrivateKey.generate()
        parts = {name: _as_words(value, len(names)) for name, value in summed.items()}
        words = Words.of(
            np.concatenate([part.narrow for part in parts.values()]),
            b"".join(part.wide for part in parts.values()) + to_wide([1], len(names)),
        )
        digest = hashlib.sha256(encode(replace(ask, query=ask.query.common_part))).digest()
        context = context_of(context, ask.attempt or b"", digest, names)
        public = key.public_key().public_bytes_raw()
        signed = signed_offer(
            self._bundle, public, _signed(context, self._bundle.name, public, people)
        )
        offer = SumOffer(signed, {name: part.form for name, part in parts.items()}, people)
        self._attempt = _Attempt(ask, rules, context, key, offer, words)
        return offer

    def mask(self, request: MaskRequest) -> Masked | KeyLost:
        attempt, self._attempt = self._attempt, None
        if attempt is None or attempt.ask.attempt != request.attempt:
            return KeyLost()
        keys = self._checked_keys(attempt, request.offers)
        if attempt.offer.people is not None:
            people = sum(max(offer.people or 0, 0) for offer in request.offers)
            check_update_size(people, attempt.rules.min_update)
        add_masks(attempt.words, attempt.key, keys, attempt.context)
        return Masked(attempt.words.narrow, attempt.words.wide)

    def _checked_keys(self, attempt: _Attempt, relayed: list[SumOffer]) -> list[bytes]:
        """Return the sites' public keys, in the order of their names."""
        names, own_name = attempt.ask.cohort or [], self._bundle.name
        offers = dict(sorted(zip(names, relayed, strict=False), key=lambda pair: pair[0]))
        keys = [offer.key.public_key for offer in offers.values()]
        distinct = len(set(keys)) == len(relayed) == len(names)
        if not distinct or astuple(offers[own_name]) != astuple(attempt.offer):
            raise Refusal("The coordinator did not pass on every site's key as it was offered.")
        for name, offer in offers.items():
            message = _signed(attempt.context, name, offer.key.public_key, offer.people)
            if name != own_name and not is_signed(self._bundle, name, offer.key, message):
                raise Refusal(
                    f"The key passed on as {printable(name, 64)}'s is not signed by that site for "
                    "the same request, model and options. Ask the coordinator's operator why."
                )
        certificates = {name: offer.key.certificate for name, offer in offers.items()}
        self._cohort.check_keys(certificates, pins=attempt.rules.keeps_results)
        return keys


def _as_words(value: Tree, sites: int) -> Encoded:
    """A method's reply is words already, since its engine weights it by the site's share."""
    if isinstance(value, Encoded):
        return value
    try:
        return to_words(value.power_sums() if isinstance(value, ColumnStats) else value, sites)
    except OverflowError:
        raise Refusal(
            "It has numbers too large for secure aggregation to add up. Scale them down."
        ) from None


def _signed(context: bytes, name: str, public_key: bytes, people: int | None) -> bytes:
    return joined(context, name.encode(), public_key, str(people).encode())
