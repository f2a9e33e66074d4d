import shutil
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from unskew.certificates.bundle import Bundle, Roster, serial_of
from unskew.certificates.shared_secret import SecretHolder
from unskew.cli.main import app
from unskew.core.errors import InputError


def certs(*words, status=0):
    result = CliRunner().invoke(app, ["certs", *map(str, words)])
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def folder(tmp_path):
    certs("--sites", "a,b", "--host", "example.org", "--out", tmp_path / "certs")
    return tmp_path / "certs"


def site(folder):
    return Bundle.read(folder, for_server=False)


def test_each_bundle_holds_its_own_key_and_no_other(folder):
    assert [site(folder / name).name for name in "ab"] == ["a", "b"]
    keys = [path.read_bytes() for path in folder.rglob("key.pem")]
    assert len(set(keys)) == len(keys) == 4
    assert all(path.stat().st_mode & 0o077 == 0 for path in folder.rglob("key.pem"))
    assert Roster.read(folder / "server").sites == ["a", "b"]


def test_a_site_makes_its_own_key_and_has_it_signed_and_renewed(folder, tmp_path):
    certs("--request", "c", "--out", tmp_path / "own")
    serials = set()
    for order in (("--sign", tmp_path / "own/c/request.pem"), ("--renew", "c")):
        certs(*order, "--out", folder)
        assert not (folder / "c/key.pem").exists()
        shutil.copytree(folder / "c", tmp_path / "own/c", dirs_exist_ok=True)
        serials.add(serial_of(site(tmp_path / "own/c").certificate))
    certs("--revoke", "c", "--out", folder)
    roster = Roster.read(folder / "server")
    assert (roster.sites, roster.revoked) == (["a", "b"], sorted(serials))
    assert list(roster.certificates) == ["a", "b"]
    assert len(serials) == 2


def test_a_renewed_server_keeps_its_names(folder):
    before = Bundle.read(folder / "server", for_server=True).certificate
    certs("--renew", "server", "--days", 900, "--out", folder)
    after = Bundle.read(folder / "server", for_server=True).certificate
    assert list(after.extensions) == list(before.extensions)
    assert after.not_valid_after_utc > before.not_valid_after_utc


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--sites", "A"], "already"),
        (["--sites", "../x"], "cannot name"),
        (["--sites", "server"], "another folder"),
        (["--host", "example.org:80"], "without a port"),
        (["--renew", "z"], "Unknown site"),
        (["--sign", __file__], "no valid request"),
        ([], "Say what to do"),
    ],
)
def test_bad_orders_change_nothing(words, complaint, folder):
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    assert complaint in certs(*words, "--out", folder, status=2)
    assert before == {path: path.read_bytes() for path in folder.rglob("*.*")}


def test_the_secret_opens_at_the_sites_alone(folder):
    a, b = (SecretHolder(site(folder / name), name.encode()) for name in "ab")
    envelopes = a.seal(["a", "b"], [a.offer(), b.offer()])
    secret = a.open("a", a.offer(), envelopes[0])
    assert b.open("a", a.offer(), envelopes[1]) == secret
    assert secret not in b"".join(envelopes)
    # Whoever made the certificates has b's key, but not the seed in its state folder.
    with pytest.raises(InputError, match="not sealed"):
        SecretHolder(site(folder / "b"), b"guess").open("a", a.offer(), envelopes[1])


def test_a_key_that_the_coordinator_slips_in_is_refused(folder, tmp_path):
    certs("--sites", "b", "--out", tmp_path / "other")
    a, b = (SecretHolder(site(folder / name), name.encode()) for name in "ab")
    own = SecretHolder(Bundle.read(folder / "server", for_server=True), b"x").offer()
    foreign = SecretHolder(site(tmp_path / "other/b"), b"x").offer()
    for forged in (own, foreign, a.offer(), replace(b.offer(), public_key=own.public_key)):
        with pytest.raises(InputError, match="not signed by that site"):
            a.seal(["a", "b"], [a.offer(), forged])
