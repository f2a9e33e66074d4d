"""The paper's label masking, with CKKS homomorphic encryption through TenSEAL."""

import secrets
from collections.abc import Mapping
from typing import Any

from unskew.core.amounts import amount
from unskew.core.errors import InputError
from unskew.federation.server import Federation
from unskew.federation.site import Site, task
from unskew.methods.stratify.labels import Listing, own_listing

RING_DEGREE, MODULUS_BITS, SCALE = 8192, [60, 40, 40, 60], 2**40
EQUAL_BELOW = 1e-3
MASK_RANGE = 2**24  # far inside what a double and the scale keep exact
NONCE_BYTES = 12


def libraries() -> tuple[Any, Any]:
    try:
        import tenseal
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    except ImportError:
        raise InputError(
            'masking=ckks needs TenSEAL. In the unskew folder, run: pip install ".[ckks]"'
        ) from None
    return tenseal, AESGCM


def encrypted_listings(fed: Federation) -> dict[int, Listing]:
    """The server's half. It holds the public key only."""
    tenseal, _ = libraries()
    rng = fed.rng("ckks")
    key_maker = int(rng.integers(len(fed.sites)))
    public, sealed = fed.ask(_make_keys, [key_maker])[key_maker]
    context = tenseal.context_from(public)
    uploads = fed.ask(_encrypt_listing, fed.sites, sealed)
    _announce(fed, uploads, len(public) + len(sealed) * (1 + len(uploads)))

    def column(site: int, place: int) -> list[Any]:
        return [tenseal.ckks_vector_from(context, pair[place]) for pair in uploads[site]]

    def decrypted_by(site: int, values: list[Any]) -> list[int]:
        masks = [secrets.randbelow(MASK_RANGE) for _ in values]
        masked = [(value + mask).serialize() for value, mask in zip(values, masks, strict=True)]
        answers = fed.ask(_decrypt, [site], masked)[site]
        return [answer - mask for answer, mask in zip(answers, masks, strict=True)]

    union: list[Any] = []
    listings: dict[int, Listing] = {}
    for site in sorted(fed.sites, key=lambda site: -len(uploads[site])):
        places = []
        earlier = dict(enumerate(union))
        for label in column(site, 0):
            differences = [(label - member).serialize() for member in earlier.values()]
            equal = fed.ask(_are_zero, [site], differences)[site] if earlier else []
            if any(equal):
                places.append(list(earlier)[equal.index(True)])
                del earlier[places[-1]]
            else:
                places.append(len(union))
                union.append(label)
        listings[site] = list(zip(places, decrypted_by(site, column(site, 1)), strict=True))
    fed.ask(_forget_keys, fed.sites)
    return dict(sorted(listings.items()))


def _announce(fed: Federation, uploads: Mapping[int, list[list[bytes]]], key_bytes: int) -> None:
    """Say what the protocol will cost, before its dear part."""
    held = sorted(map(len, uploads.values()))
    comparisons = sum(len(fed.classes) - i for count in held[:-1] for i in range(count))
    size = key_bytes + (comparisons + 3 * sum(held)) * len(uploads[0][0][0])
    trips = 2 + sum(held[:-1]) + len(held)
    fed.note(f"The CKKS set-up needs up to {amount(size, 'B')} and {trips:,} round trips, once.")


@task
def _make_keys(site: Site) -> tuple[bytes, bytes]:
    """The secret key travels through the server, sealed with the sites' shared secret."""
    tenseal, cipher = libraries()
    context = tenseal.context(
        tenseal.SCHEME_TYPE.CKKS, RING_DEGREE, coeff_mod_bit_sizes=MODULUS_BITS
    )
    context.global_scale = SCALE
    public, private = (
        context.serialize(save_secret_key=secret, save_galois_keys=False, save_relin_keys=False)
        for secret in (False, True)
    )
    nonce = secrets.token_bytes(NONCE_BYTES)
    return public, nonce + cipher(site.secret).encrypt(nonce, private, None)


@task
def _encrypt_listing(site: Site, sealed: bytes) -> list[list[bytes]]:
    tenseal, _ = libraries()
    site.state["sealed keys"] = sealed
    context = _context(site)
    return [
        [tenseal.ckks_vector(context, [n]).serialize() for n in pair] for pair in own_listing(site)
    ]


@task
def _are_zero(site: Site, differences: list[bytes]) -> list[bool]:
    return [abs(value) < EQUAL_BELOW for value in _opened(site, differences)]


@task
def _decrypt(site: Site, masked: list[bytes]) -> list[int]:
    return [round(value) for value in _opened(site, masked)]


@task
def _forget_keys(site: Site) -> None:
    del site.state["sealed keys"]


def _opened(site: Site, ciphertexts: list[bytes]) -> list[float]:
    tenseal, _ = libraries()
    return [tenseal.ckks_vector_from(_context(site), each).decrypt()[0] for each in ciphertexts]


def _context(site: Site) -> Any:
    def unsealed() -> Any:
        tenseal, cipher = libraries()
        sealed = site.state["sealed keys"]
        nonce, box = sealed[:NONCE_BYTES], sealed[NONCE_BYTES:]
        return tenseal.context_from(cipher(site.secret).decrypt(nonce, box, None))

    return site.memo("ckks", unsealed)
