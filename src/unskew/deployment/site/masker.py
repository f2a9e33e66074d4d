"""A site's part in a masked sum. It holds one key at a time, in memory alone, and uses it once."""

from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from unskew.core.errors import Refusal
from unskew.deployment.site.cohort import Cohort
from unskew.deployment.sums.masks import add_masks, context_of, joined
from unskew.deployment.sums.messages import (
    KeyLost,
    Masked,
    MaskRequest,
    SumOffer,
    SumRequest,
    with_numbers,
)
from unskew.deployment.wire.bundle import Bundle
from unskew.deployment.wire.frames import printable
from unskew.deployment.wire.shared_secret import Offer, is_signed, signed_offer
from unskew.federation.aggregators.fixed_point import Encoded
from unskew.federation.aggregators.words import Words


@dataclass(frozen=True)
class Summand:
    """A site's words for one ask. `digest` covers all that the sites must have been told alike."""

    ask: str
    digest: bytes
    words: Encoded
    version: int = 0
    fits: int = 0


@dataclass(frozen=True)
class _Attempt:
    number: bytes
    names: list[str]
    context: bytes
    key: X25519PrivateKey
    offer: Offer
    words: Encoded


class Masker:
    def __init__(self, bundle: Bundle, cohort: Cohort) -> None:
        self._bundle, self._cohort = bundle, cohort
        self._attempt: _Attempt | None = None

    def offer(self, request: SumRequest, summand: Summand) -> SumOffer:
        names, key = request.names, X25519PrivateKey.generate()
        self._cohort.check_names(names)
        context = context_of(summand.ask.encode(), request.attempt, summand.digest, names)
        public = key.public_key().public_bytes_raw()
        offer = signed_offer(self._bundle, public, _signed(context, self._bundle.name, public))
        words = with_numbers(summand.words, [1], len(names))  # adds up to the number of sites
        self._attempt = _Attempt(request.attempt, names, context, key, offer, words)
        return SumOffer(offer, words.form, summand.version, summand.fits)

    def mask(self, request: MaskRequest) -> Masked | KeyLost:
        attempt, self._attempt = self._attempt, None
        if attempt is None or attempt.number != request.attempt:
            return KeyLost()
        offers = self._checked(attempt, request.offers)
        words = Words.of(attempt.words.narrow, attempt.words.wide)
        keys = [offers[name].public_key for name in sorted(offers)]
        add_masks(words, attempt.key, keys, attempt.context)
        return Masked(words.narrow, words.wide)

    def _checked(self, attempt: _Attempt, relayed: list[Offer]) -> dict[str, Offer]:
        offers = dict(zip(attempt.names, relayed, strict=False))
        distinct = (
            len({offer.public_key for offer in relayed}) == len(relayed) == len(attempt.names)
        )
        if not distinct or vars(offers[self._bundle.name]) != vars(attempt.offer):
            raise Refusal("The coordinator did not pass on every site's key as it was offered.")
        for name, offer in offers.items():
            message = _signed(attempt.context, name, offer.public_key)
            if name != self._bundle.name and not is_signed(self._bundle, name, offer, message):
                raise Refusal(
                    f"The key passed on as {printable(name, 64)}'s is not signed by that site for "
                    "the same request, model and options. Ask the coordinator's operator why."
                )
        self._cohort.check_keys({name: offer.certificate for name, offer in offers.items()})
        return offers


def _signed(context: bytes, name: str, public_key: bytes) -> bytes:
    return joined(context, name.encode(), public_key)
