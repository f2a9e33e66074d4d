"""The masks against a worked example, and what a site refuses to mask."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import combinations
from unittest.mock import patch

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20

from unskew.certificates.authority import Authority
from unskew.certificates.bundle import Bundle, key_digest
from unskew.core.errors import Refusal
from unskew.privacy import masks
from unskew.privacy.masks import Masked
from unskew.privacy.protections import Protections
from unskew.privacy.words import Words, to_narrow
from unskew.queries.base import Ask
from unskew.queries.setup import Keys, Terms
from unskew.site.cohort import Cohort
from unskew.site.masker import Masker

ONLY_SUMS = Protections(masks=True, keeps_results=True, min_update=20)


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

    def bundle(name, certs="certs"):
        return Bundle.read(tmp_path / certs / name, for_server=False)

    def make(name, certs="certs", study=b"study", planned="abc", may_change=False):
        (state := tmp_path / f"{name}-{certs}").mkdir(exist_ok=True)
        keys = {site: key_digest(bundle(site).certificate) for site in planned}
        return Masker(bundle(name, certs), Cohort(state, keys, may_change), study)

    return make


def first_keys(sites):
    return [site.first_key() for site in sites]


def answer(site, keys, names="abc", run=b"model", people=None, counts=(0, 1, 2), **asked):
    """The site's masked words, if it gives any, and its next key."""
    site.check_cohort(names, ONLY_SUMS)
    ask = Ask(**{"query": Terms(), "cohort": list(names), "keys": keys} | asked)
    return site.mask(ask, run, {"counts": np.array(counts)}, people, ONLY_SUMS)


def one_sum(sites, keys, people=(None,) * 3, **asked):
    answers = [answer(site, keys, people=n, **asked) for site, n in zip(sites, people, strict=True)]
    return [masked for masked, _ in answers], [key for _, key in answers]


def total(parts):
    return sum(masked.narrow for masked in parts).tolist()


def test_each_answer_brings_the_key_for_the_next_sum(masker):
    sites = list(map(masker, "abc"))
    keys, words = first_keys(sites), []
    for _ in range(3):
        parts, keys = one_sum(sites, keys)
        assert total(parts) == [0, 3, 6]
        words += [word for masked in parts for word in masked.narrow]
    assert len(set(words)) == 27


def test_a_key_masks_once(masker):
    sites = list(map(masker, "abc"))
    keys = first_keys(sites)
    assert total(one_sum(sites, keys)[0]) == [0, 3, 6]
    parts, new_keys = one_sum(sites, keys)
    assert parts == [None] * 3
    assert total(one_sum(sites, new_keys)[0]) == [0, 3, 6]


def test_asking_again_for_the_first_key_does_not_spoil_it(masker):
    sites = list(map(masker, "abc"))
    keys = first_keys(sites)
    first_keys(sites)
    assert total(one_sum(sites, keys)[0]) == [0, 3, 6]


def test_a_restarted_site_gives_words_only_if_its_key_was_restored(masker):
    a, b, c = map(masker, "abc")
    keys, restarted = first_keys([a, b, c]), masker("c")
    restarted.held = c.held
    parts, keys = one_sum([a, b, restarted], keys)
    assert total(parts) == [0, 3, 6]
    parts, keys = one_sum([a, b, restarted := masker("c")], keys)
    assert parts[2] is None
    assert total(one_sum([a, b, restarted], keys)[0]) == [0, 3, 6]


def test_an_ask_without_keys_gets_only_a_key(masker):
    sites = list(map(masker, "abc"))
    parts, keys = one_sum(sites, None)
    assert parts == [None] * 3
    assert total(one_sum(sites, keys)[0]) == [0, 3, 6]


@pytest.mark.parametrize("difference", ["query", "rules", "run", "cohort", "form", "stale key"])
def test_sites_that_were_asked_different_things_give_nothing_away(difference, masker):
    a, b, d = map(masker, "abd")
    c = masker("c", planned="abcd" if difference == "cohort" else "abc")
    stale = b.first_key()
    answer(b, None)
    keys = first_keys([a, b, c])
    told_c = {
        "query": {"query": Keys()},
        "rules": {"rules": Protections(min_cell=1)},
        "run": {"run": b"another model"},
        "cohort": {"names": "abcd", "keys": [*keys, d.first_key()]},
        "form": {"counts": [[0, 1, 2]]},
        "stale key": {"keys": [keys[0], stale, keys[2]]},
    }[difference]
    parts = [answer(a, keys)[0], answer(b, keys)[0], answer(c, **{"keys": keys} | told_c)[0]]
    left = [masked.narrow - np.arange(3) for masked in parts]
    for count in (1, 2, 3):
        assert all((np.abs(sum(some)) > 2**20).all() for some in combinations(left, count))


@pytest.mark.parametrize(
    "fault", ["key", "people", "request", "places", "twice", "missing", "study", "authority"]
)
def test_keys_that_are_not_the_cohorts_own_are_refused(fault, masker, tmp_path):
    a, b, c, d = map(masker, "abcd")
    keys = first_keys([a, b, c])
    Authority(tmp_path / "other").add_sites(["c"])
    wrong = {
        "key": [*keys[:2], replace(keys[2], public_key=d.first_key().public_key)],
        "people": [*keys[:2], replace(keys[2], people=99)],
        "request": [*keys[:2], replace(keys[2], request=bytes(32))],
        "places": [keys[0], keys[2], keys[1]],
        "twice": [*keys[:2], keys[1]],
        "missing": keys[:2],
        "study": [*keys[:2], masker("c", study=b"another").first_key()],
        "authority": [*keys[:2], masker("c", "other").first_key()],
    }
    with pytest.raises(Refusal, match=r"not signed|one key for each site"):
        answer(a, wrong[fault])
    assert total(one_sum([a, b, c], keys)[0]) == [0, 3, 6]  # the refusal used up no key


def test_a_certificate_that_expires_during_a_study_is_refused(masker):
    sites = list(map(masker, "abc"))
    _, keys = one_sum(sites, first_keys(sites))
    with patch("unskew.certificates.shared_secret.datetime") as clock:
        clock.now.return_value = datetime.max.replace(tzinfo=UTC)
        with pytest.raises(Refusal, match="not signed"):
            answer(sites[0], keys)


def test_only_a_site_with_too_few_people_waits_for_its_peers_counts(masker):
    sites, people = list(map(masker, "abc")), (20, 19, None)
    parts, keys = one_sum(sites, first_keys(sites), people)
    assert [masked is None for masked in parts] == [False, True, False]
    assert total(one_sum(sites, keys, people)[0]) == [0, 3, 6]


def test_too_few_people_in_the_whole_sum_are_refused(masker):
    sites, people = list(map(masker, "abc")), (7, 6, 6)
    parts, keys = one_sum(sites, first_keys(sites), people)
    assert parts == [None] * 3
    with pytest.raises(Refusal, match="--min-update 20"):
        one_sum(sites, keys, people)


def test_people_counted_for_another_request_do_not_count(masker):
    sites = list(map(masker, "abc"))
    _, keys = one_sum(sites, first_keys(sites), (50, 50, 50), query=Keys())
    assert one_sum(sites, keys, (1, 1, 1))[0] == [None] * 3


@pytest.mark.parametrize(
    ("names", "reason"),
    [("ab", "3 or more"), ("abb", "3 or more"), ("bcd", "plan's sites"), ("abcd", "plan's sites")],
)
def test_only_the_plans_three_or_more_sites_are_accepted(names, reason, masker):
    with pytest.raises(Refusal, match=reason):
        answer(masker("a"), None, names)


def test_a_peer_whose_key_is_not_the_plans_is_refused(masker, tmp_path):
    a, b, _ = map(masker, "abc")
    (authority := Authority(tmp_path / "certs")).revoke("c")
    authority.add_sites(["c"])
    with pytest.raises(Refusal, match="The key of c"):
        answer(a, first_keys([a, b, masker("c")]))


def test_a_site_keeps_to_its_first_cohort_until_its_operator_says_otherwise(masker, tmp_path):
    def add_up(names, may_change=False):
        sites = [masker(name, planned=names, may_change=may_change) for name in names]
        return answer(sites[0], first_keys(sites), names)[0]

    add_up("abc")
    with pytest.raises(Refusal, match="could be solved"):
        add_up("abcd")
    authority = Authority(tmp_path / "certs")
    authority.renew("c")
    assert isinstance(add_up("abc"), Masked)
    authority.revoke("c")
    authority.add_sites(["c"])
    with pytest.raises(Refusal, match="other sites or keys"):
        add_up("abc")
    assert isinstance(add_up("abcd", may_change=True), Masked)
    assert isinstance(add_up("abcd"), Masked)
