"""The masks against a worked example, and what a site refuses to mask."""

from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20

from unskew.certificates.authority import Authority
from unskew.certificates.bundle import Bundle
from unskew.core.errors import Refusal
from unskew.privacy import masks
from unskew.privacy.protections import Protections
from unskew.privacy.words import Words, to_narrow
from unskew.queries.base import Ask
from unskew.queries.setup import Terms
from unskew.site.cohort import Cohort
from unskew.site.masker import KeyLost, Masked, Masker, MaskRequest

ATTEMPT = bytes(16)
ONLY_SUMS = Protections(masks=True, keeps_results=True)


def test_the_worked_example():
    keys = [X25519PrivateKey.from_private_bytes(bytes([n]) * 32) for n in (1, 2, 3)]
    public = [key.public_key().public_bytes_raw() for key in keys]
    secret = keys[0].exchange(keys[1].public_key())
    assert masks.pair_key(secret, bytes(32), public[0] + public[1])[:8].hex() == "9818f08c922877e7"
    sent = []
    for key, share, value in zip(keys, (0.5, 0.25, 0.25), (1, -2, 0.1), strict=True):
        words = Words.of(to_narrow(np.array([value]), share, 3), b"")
        masks.add_masks(words, key, public, bytes(32))
        sent.append(int(words.narrow.view(np.uint64)[0]))
    assert sent == [0x6B19C7E0AC59C993, 0x472546712581E3F1, 0x4DC0F1B4948AB8E2]
    assert sum(sent) % 2**64 == 27487790694


def test_a_mask_is_one_unbroken_keystream_of_the_whole_key():
    key, narrow = bytes(range(32)), 2 * masks.CHUNK_WORDS + 5
    words, other = Words.zeros(narrow, 2), Words.zeros(narrow, 2)
    masks.add_mask(words, key)
    stream = Cipher(ChaCha20(key, bytes(16)), None).encryptor().update(bytes(8 * narrow + 64))
    assert words.narrow.tobytes() + words.wide == stream
    masks.add_mask(other, key[4:8] + key[:4] + key[8:])
    assert (other.narrow != words.narrow).all()


@pytest.fixture
def masker(tmp_path):
    authority = Authority(tmp_path / "certs")
    authority.add_sites(list("abcd"))

    def make(name, certs="certs"):
        (state := tmp_path / f"{name}-{certs}").mkdir(exist_ok=True)
        bundle = Bundle.read(tmp_path / certs / name, for_server=False)
        return Masker(bundle, Cohort(state, name, lambda text: None))

    return make


def offer(site, names="abc", digest=b"model"):
    site.check_cohort(names, ONLY_SUMS)
    ask = Ask(Terms(), cohort=list(names), attempt=ATTEMPT)
    return site.offer(ask, digest, {"counts": np.arange(3)}, None, ONLY_SUMS)


def test_a_key_masks_once(masker):
    sites = list(map(masker, "abc"))
    request = MaskRequest(ATTEMPT, list(map(offer, sites)))
    assert sum(site.mask(request).narrow for site in sites).tolist() == [0, 3, 6]
    assert isinstance(sites[0].mask(request), KeyLost)
    offer(sites[0])
    assert isinstance(sites[0].mask(replace(request, attempt=b"old")), KeyLost)


@pytest.mark.parametrize(
    "fault", ["key", "people", "places", "own", "missing", "model", "authority"]
)
def test_offers_that_are_not_the_cohorts_own_are_refused(fault, masker, tmp_path):
    a, b, c = map(masker, "abc")
    earlier, offers = offer(a), [offer(a), offer(b), offer(c)]
    Authority(tmp_path / "other").add_sites(["c"])
    other_key = replace(offers[2].key, public_key=earlier.key.public_key)
    wrong = {
        "key": [*offers[:2], replace(offers[2], key=other_key)],
        "people": [*offers[:2], replace(offers[2], people=99)],
        "places": [offers[0], offers[2], offers[1]],
        "own": [earlier, *offers[1:]],
        "missing": offers[:2],
        "model": [*offers[:2], offer(c, digest=b"another model")],
        "authority": [*offers[:2], offer(masker("c", "other"))],
    }
    with pytest.raises(Refusal, match=r"not signed|as it was offered"):
        a.mask(MaskRequest(ATTEMPT, wrong[fault]))


@pytest.mark.parametrize("names", ["ab", "abb", "bcd"])
def test_fewer_than_three_sites_are_refused(names, masker):
    with pytest.raises(Refusal, match="3 or more"):
        offer(masker("a"), names)


def test_a_site_keeps_to_its_first_cohort_until_its_operator_says_otherwise(masker, tmp_path):
    def add_up(names):
        sites = list(map(masker, names))
        return sites[0].mask(MaskRequest(ATTEMPT, [offer(site, names) for site in sites]))

    add_up("abc")
    with pytest.raises(Refusal, match=r"removes cohort\.json"):
        add_up("abcd")
    authority = Authority(tmp_path / "certs")
    authority.renew("c")
    assert isinstance(add_up("abc"), Masked)
    authority.revoke("c")
    authority.add_sites(["c"])
    with pytest.raises(Refusal, match="The key of c"):
        add_up("abc")
    (tmp_path / "a-certs/cohort.json").unlink()
    assert isinstance(add_up("abcd"), Masked)
