"""A site's part in masked sums, each of which takes one message each way.

An ask brings every site's one-time key. The answer has the masked words, and the site's key for the
next sum. A site holds one private key at a time, which masks one vector at most.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from unskew.certificates.bundle import Bundle
from unskew.certificates.shared_secret import Offer, is_signed, signed_offer
from unskew.core.codec import encode
from unskew.core.errors import Refusal, printable
from unskew.core.moments import ColumnStats
from unskew.core.tree import Tree
from unskew.federation.aggregators.fixed_point import Encoded, to_words
from unskew.privacy.cells import check_update_size
from unskew.privacy.mask_key import MaskKey
from unskew.privacy.masks import Masked, add_masks, context_of, joined, request_digest
from unskew.privacy.protections import Protections
from unskew.privacy.words import Words, to_wide
from unskew.queries.base import Ask
from unskew.site.cohort import Cohort

KEY_PURPOSE = b"unskew mask key 1"


class Masker:
    """Its keys are signed for one `study`, and its masks cancel only within that study.

    Attributes:
        held: The private key for the next sum, if it has drawn one. That is all its state. Whoever
            stores it must do so in one step with the answer that it came with, and never put back
            an older one, which would mask a second vector.
    """

    def __init__(self, bundle: Bundle, cohort: Cohort, study: bytes) -> None:
        self._bundle, self._cohort, self._study = bundle, cohort, study
        self._checked: tuple[dict[str, bytes], bool] | None = None
        self.held: bytes | None = None

    def check_cohort(self, names: Sequence[str], rules: Protections) -> None:
        self._cohort.check_names(names, pins=rules.keeps_results)

    def first_key(self) -> MaskKey:
        """Return the key for a coordinator's first sum. Asking again does not change it."""
        return self._hold(self._private_key() or X25519PrivateKey.generate(), b"", None)

    def mask(
        self,
        ask: Ask,
        context: bytes,
        summed: Mapping[str, Tree],
        people: int | None,
        rules: Protections,
    ) -> tuple[Masked | None, MaskKey]:
        """Mask the releases in `summed`, and draw the next key. A refusal uses up no key.

        There are no words if the sum must be asked for again with the new keys: the ask does not
        name the key that the site holds, or the site has yet to see its peers' counts of people.
        """
        names, private = ask.cohort or [], self._private_key()
        common = encode(replace(ask.without_keys(), query=ask.query.common_part))
        request = request_digest(self._study, context, hashlib.sha256(common).digest(), names)
        keys, masked = _keys_by_name(ask), None
        own = keys.get(self._bundle.name)
        if private and own and own.public_key == private.public_key().public_bytes_raw():
            self._check_keys(keys, rules.keeps_results)
            peers = [key for key in keys.values() if key is not own]
            if _rests_on_enough(people, peers, request, rules.min_update):
                masked = _masked(summed, private, [k.public_key for k in keys.values()], request)
        return masked, self._hold(X25519PrivateKey.generate(), request, people)

    def _private_key(self) -> X25519PrivateKey | None:
        return X25519PrivateKey.from_private_bytes(self.held) if self.held else None

    def _hold(self, private: X25519PrivateKey, request: bytes, people: int | None) -> MaskKey:
        """Forget the last key for this one, and sign its public half."""
        self.held, public = private.private_bytes_raw(), private.public_key().public_bytes_raw()
        message = self._signed(self._bundle.name, public, request, people)
        offer = signed_offer(self._bundle, public, message)
        return MaskKey(public, request, people, offer.signature, offer.certificate)

    def _check_keys(self, keys: Mapping[str, MaskKey], pins: bool) -> None:
        for name, key in keys.items():
            message = self._signed(name, key.public_key, key.request, key.people)
            offer = Offer(key.public_key, key.signature, key.certificate)
            if not is_signed(self._bundle, name, offer, message):
                raise Refusal(
                    f"The key passed on as {printable(name, 64)}'s is not signed by that site for "
                    "this study. Ask the coordinator's operator why."
                )
        certificates = {name: key.certificate for name, key in keys.items()}
        if (certificates, pins) != self._checked:
            self._cohort.check_keys(certificates, pins=pins)
            self._checked = certificates, pins

    def _signed(self, name: str, public_key: bytes, request: bytes, people: int | None) -> bytes:
        count = str(people).encode()
        return joined(KEY_PURPOSE, self._study, name.encode(), public_key, request, count)


def _keys_by_name(ask: Ask) -> dict[str, MaskKey]:
    """Return the keys in the order of the sites' names."""
    if ask.keys is None:
        return {}
    names = ask.cohort or []
    if not len(names) == len(ask.keys) == len({key.public_key for key in ask.keys}):
        raise Refusal("The coordinator did not pass on one key for each site.")
    return dict(sorted(zip(names, ask.keys, strict=True), key=lambda pair: pair[0]))


def _rests_on_enough(
    people: int | None, peers: Sequence[MaskKey], request: bytes, min_update: int
) -> bool:
    """Whether an update is known to rest on enough people. One known not to is refused."""
    if people is None:
        return True
    counts = [max(key.people or 0, 0) for key in peers if key.request == request]
    if len(counts) == len(peers):
        check_update_size(people + sum(counts), min_update)
    return people + sum(counts) >= min_update


def _masked(
    summed: Mapping[str, Tree], private: X25519PrivateKey, keys: Sequence[bytes], request: bytes
) -> Masked:
    parts = {name: _as_words(value, len(keys)) for name, value in summed.items()}
    forms = {name: part.form for name, part in parts.items()}
    words = Words.of(
        np.concatenate([part.narrow for part in parts.values()]),
        b"".join(part.wide for part in parts.values()) + to_wide([1], len(keys)),
    )
    add_masks(words, private, keys, context_of(request, forms, keys))
    return Masked(forms, words.narrow, words.wide)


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
