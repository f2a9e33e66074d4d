"""Pairwise masks that cancel in the sum over all sites (Bonawitz et al., 2017, without dropouts)."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from unskew.core.tree import record
from unskew.privacy.words import WIDE_BYTES, Words

SUM_PURPOSE, MASK_PURPOSE = b"unskew sum 2", b"unskew mask 1"
NONCE = bytes(16)  # a key masks one vector
CHUNK_WORDS = 2**14  # so that the keystream stays in the cache
ZEROS = memoryview(bytes(8 * CHUNK_WORDS))


@record
class Masked:
    """The releases' words in turn, and last a word that adds up to the number of sites."""

    forms: dict[str, bytes]  # of each release, by name
    narrow: np.ndarray
    wide: bytes


def joined(*fields: bytes) -> bytes:
    """Each field after its length, so that no two lists of fields give the same bytes."""
    return b"".join(len(field).to_bytes(4, "big") + field for field in fields)


def request_digest(study: bytes, run: bytes, ask: bytes, names: Sequence[str]) -> bytes:
    """Hash what a site was asked. It is the same at every site, and when a sum is repeated."""
    cohort = joined(*(name.encode() for name in sorted(names)))
    return hashlib.sha256(joined(SUM_PURPOSE, study, run, ask, cohort)).digest()


def context_of(request: bytes, forms: Mapping[str, bytes], keys: Sequence[bytes]) -> bytes:
    """Hash all that the sites of one sum must agree on, for their masks to cancel."""
    layout = joined(*(joined(name.encode(), form) for name, form in forms.items()))
    return hashlib.sha256(joined(request, layout, *keys)).digest()


def add_masks(words: Words, key: X25519PrivateKey, keys: Sequence[bytes], context: bytes) -> None:
    """Mask `words` in place. `keys` are all the sites' public keys, in the order of their names."""
    own = keys.index(key.public_key().public_bytes_raw())
    for other, public in enumerate(keys):
        if other != own:
            secret = key.exchange(X25519PublicKey.from_public_bytes(public))
            pair = keys[min(own, other)] + keys[max(own, other)]
            add_mask(words, pair_key(secret, context, pair), subtract=other < own)


def pair_key(secret: bytes, context: bytes, public_keys: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, context, MASK_PURPOSE + public_keys).derive(secret)


def add_mask(words: Words, key: bytes, subtract: bool = False) -> None:
    """The mask is the keystream of `key`: first the narrow words, then the wide ones."""
    stream = Cipher(ChaCha20(key, NONCE), None).encryptor()
    apply, buffer = np.subtract if subtract else np.add, bytearray(len(ZEROS))
    for start in range(0, len(words.narrow), CHUNK_WORDS):
        part = words.narrow[start : start + CHUNK_WORDS]
        stream.update_into(ZEROS[: part.nbytes], buffer)
        apply(part, np.frombuffer(buffer, "<i8", len(part)), out=part)
    wide = Words.of(words.narrow, stream.update(bytes(WIDE_BYTES * len(words.limbs))))
    apply(words.limbs, wide.limbs, out=words.limbs)
