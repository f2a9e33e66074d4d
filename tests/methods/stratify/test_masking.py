"""What the server gets to know of the labels, with pseudonyms and with CKKS on real TenSEAL."""

import hashlib
import hmac
import os
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.helpers import assert_same_weights
from tests.methods.stratify.central import federation, plain_net
from unskew import InputError
from unskew.core.amounts import parse_amount
from unskew.core.codec import encode
from unskew.federation.server import Federation
from unskew.federation.site import Site
from unskew.methods.stratify import base
from unskew.methods.stratify.labels import pseudonym

COUNTS = np.array([[5, 0, 2, 0], [1, 7, 3, 0], [0, 4, 0, 6]])
CELLS = np.repeat(np.arange(COUNTS.size), COUNTS.flat)
DATA = federation(COUNTS.sum(1)) | {"client": CELLS // 4, "y": CELLS % 4}
OPTIONS = {"method": "stratify", "data": DATA, "model": plain_net, "batch_size": 8, "rounds": 2}


@pytest.fixture
def tenseal():
    return __import__("tenseal") if os.environ.get("CI") else pytest.importorskip("tenseal")


@pytest.fixture
def seen(monkeypatch):
    """The server's messages by task and its latest census, and the secrets that the sites used."""
    seen = SimpleNamespace(replies={}, traffic=[], secrets=set(), census=None)
    ask, label_counts_of, secret = Federation.ask, base.label_counts_of, Site.secret.fget

    def watched_ask(fed, task, sites, *arguments):
        replies = dict(ask(fed, task, sites, *arguments))
        seen.replies[task.__name__] = replies
        seen.traffic.append(encode([replies, arguments[:1]]))
        return replies

    def watched_census(listings):
        seen.census = label_counts_of(listings)
        return seen.census

    def watched_secret(site):
        seen.secrets.add(secret(site))
        return secret(site)

    monkeypatch.setattr(Federation, "ask", watched_ask)
    monkeypatch.setattr(base, "label_counts_of", watched_census)
    monkeypatch.setattr(Site, "secret", property(watched_secret))
    return seen


def assert_the_census_is_right_and_the_secret_kept(seen, result):
    assert sorted(seen.census.counts.T.tolist()) == sorted(COUNTS.T.tolist())
    (secret,) = seen.secrets
    files = [path.read_bytes() for path in result.folder.rglob("*") if path.is_file()]
    for blob in seen.traffic + files:
        assert secret not in blob
        assert secret.hex().encode() not in blob


def test_a_pseudonym_is_the_hmac_of_the_length_prefixed_id_and_label():
    expected = hmac.new(b"key", b"\0\0\0\3run\0\0\0\5caf\xc3\xa9", hashlib.sha256).digest()
    assert pseudonym(b"key", b"run", "café") == expected
    assert pseudonym(b"key", b"ru", "ncafé") != expected


def test_pseudonyms_match_labels_one_to_one_across_sites(run, seen):
    assert_the_census_is_right_and_the_secret_kept(seen, run(**OPTIONS))
    names = {name for listing in seen.replies["list_labels"].values() for name, _ in listing}
    assert list(map(len, names)) == [32] * 4


@pytest.mark.parametrize("method", ["stratify", "stratify-single"])
def test_the_secret_does_not_follow_the_seed_and_the_run_does_not_follow_the_secret(
    method, run, seen
):
    options = OPTIONS | {"method": method, "rounds": 1}
    first, uploads = run(**options), seen.replies["list_labels"]
    assert_same_weights(run(**options), first)
    assert len(seen.secrets) == 2
    assert not set(uploads[1]) & set(seen.replies["list_labels"][1])
    assert_same_weights(run(**options, param="masking=none"), first)


def test_the_order_of_an_upload_says_nothing_of_the_labels(run, seen):
    def uploaded_counts(data, seed):
        run(**OPTIONS | {"data": data, "rounds": 1}, seed=seed)
        return [[count for _, count in own] for own in seen.replies["list_labels"].values()]

    order = uploaded_counts(DATA, 0)
    assert uploaded_counts(DATA | {"y": 3 - DATA["y"]}, 0) == order
    assert uploaded_counts(DATA, 1) == order  # the server knows the seed
    assert uploaded_counts(DATA | {"x": DATA["x"] * (1 + 1e-9)}, 0) == order  # another machine


def test_ckks_finds_the_same_census_and_so_the_same_weights(tenseal, run, seen):
    result = run(**OPTIONS, param="masking=ckks", engine="serial")
    assert_the_census_is_right_and_the_secret_kept(seen, result)
    assert_same_weights(result, run(**OPTIONS, engine="serial"))


def test_under_ckks_the_server_can_decrypt_nothing(tenseal, run, seen):
    run(**OPTIONS, param="masking=ckks")
    ((public, sealed),) = seen.replies["_make_keys"].values()
    context = tenseal.context_from(public)
    with pytest.raises(ValueError, match="secret_key"):
        tenseal.ckks_vector_from(context, seen.replies["_encrypt_listing"][0][0][0]).decrypt()
    with pytest.raises(ValueError, match="parse"):
        tenseal.context_from(sealed)
    assert all(type(bit) is bool for bits in seen.replies["_are_zero"].values() for bit in bits)


def test_the_cost_of_ckks_is_bounded_beforehand(tenseal, run):
    masked, plain = run(**OPTIONS, param="masking=ckks"), run(**OPTIONS)
    size, trips = re.search(r"up to (.*B) and (\d+) round", masked.summary.notes[0]).groups()
    cost = masked.cost
    assert 0.7 < (cost.bytes_up + cost.bytes_down) / parse_amount(size) <= 1
    assert cost.round_trips - (plain.cost.round_trips - 1) == int(trips)


def test_without_tenseal_the_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "tenseal", None)
    with pytest.raises(InputError, match=r"pip install .*\[ckks\]"):
        run(**OPTIONS, param="masking=ckks")
