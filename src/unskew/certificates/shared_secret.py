"""A secret that the sites share, passed through a coordinator that cannot read it.

Each site signs an X25519 key of its own with its certificate's key. One site makes the secret and
seals it for each of the others. The X25519 keys are made at the sites, so not even an authority
that made the certificates' keys can open what passes.
"""

import hmac
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from unskew.certificates.bundle import PEM, Bundle, is_server, name_of, objection
from unskew.core.errors import Refusal
from unskew.core.tree import record

PURPOSE = b"unskew sites' secret 1"
SIGNING = ec.ECDSA(hashes.SHA256())


@record
class Offer:
    public_key: bytes
    signature: bytes
    certificate: bytes


class SecretHolder:
    """One site's part. All that it makes follows from `seed`, which never leaves the site."""

    def __init__(self, bundle: Bundle, seed: bytes) -> None:
        self._bundle = bundle
        self._seed = seed
        self._key = X25519PrivateKey.from_private_bytes(hmac.digest(seed, b"exchange", "sha256"))

    def offer(self) -> Offer:
        public = self._key.public_key().public_bytes_raw()
        return signed_offer(self._bundle, public, PURPOSE + public)

    def seal(self, names: Sequence[str], offers: Sequence[Offer]) -> list[bytes]:
        """The secret, for each site. Another set of keys gets another secret."""
        keys = b"".join(offer.public_key for offer in offers)
        secret = hmac.digest(self._seed, b"secret" + keys, "sha256")
        pairs = zip(names, offers, strict=True)
        return [self._cipher(name, offer).encrypt(secret, None) for name, offer in pairs]

    def open(self, sender: str, offer: Offer, envelope: bytes) -> bytes:
        try:
            return self._cipher(sender, offer).decrypt(envelope, None)
        except InvalidTag:
            raise Refusal(
                f"The secret from {sender} was not sealed for this state folder. Join with the "
                "same --state as before, or restart the coordinator."
            ) from None

    def _cipher(self, name: str, offer: Offer) -> AESSIV:
        if not is_signed(self._bundle, name, offer, PURPOSE + offer.public_key):
            raise Refusal(
                f"The key that the coordinator passed on as {name}'s is not signed by that site. "
                "Ask its operator why before joining again."
            )
        shared = self._key.exchange(X25519PublicKey.from_public_bytes(offer.public_key))
        return AESSIV(HKDF(hashes.SHA256(), 64, None, PURPOSE).derive(shared))


def signed_offer(bundle: Bundle, public_key: bytes, message: bytes) -> Offer:
    signature = bundle.key.sign(message, SIGNING)
    return Offer(public_key, signature, bundle.certificate.public_bytes(PEM))


def is_signed(bundle: Bundle, name: str, offer: Offer, message: bytes) -> bool:
    """Whether the site `name`, certified by the authority of `bundle`, signed `message`."""
    if (certified := _certified(bundle.authority, name, offer.certificate)) is None:
        return False
    key, expiry = certified
    try:
        key.verify(offer.signature, message, SIGNING)
    except (ValueError, InvalidSignature):
        return False
    return datetime.now(UTC) <= expiry


@lru_cache(1024)  # the same certificates come with every masked sum
def _certified(
    authority: x509.Certificate, name: str, pem: bytes
) -> tuple[ec.EllipticCurvePublicKey, datetime] | None:
    """Return the key and expiry of a certificate, if `authority` issued it to the site `name`."""
    try:
        certificate = x509.load_pem_x509_certificate(pem)
        key = certificate.public_key()
    except ValueError:
        return None
    doubted = is_server(certificate) or objection(certificate, authority)
    if doubted or name_of(certificate) != name or not isinstance(key, ec.EllipticCurvePublicKey):
        return None
    return key, certificate.not_valid_after_utc
