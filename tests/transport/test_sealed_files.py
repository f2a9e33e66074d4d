"""A sealed file opens only whole, only for its reader, and only as what its sender made it."""

import random
import stat
from dataclasses import replace

import pytest

from unskew.certificates.bundle import Bundle
from unskew.certificates.changes import CertificateChanges, certify
from unskew.core.files import creating_privately
from unskew.transport.mailbox import sealed
from unskew.transport.mailbox.folder import Fault, Mailbox
from unskew.transport.mailbox.sealed import Address, Unsound, read_sealed, seal

CONTENT = b"the mean age is 71.7; " * 20
REQUEST = Address(study="0123abcd", exchange=2, site="a", kind="request", token="ab")


@pytest.fixture(scope="module")
def parties(tmp_path_factory):
    bundles = {}
    for prefix in ("", "foreign "):
        folder = tmp_path_factory.mktemp("certs")
        certify(CertificateChanges(["a", "b"], [], [], [], []), folder, 1)
        for name in ("server", "a", "b"):
            bundles[prefix + name] = Bundle.read(folder / name, for_server=name == "server")
    return bundles


@pytest.fixture
def whole(parties):
    return seal(CONTENT, REQUEST, parties["server"], parties["a"].key.public_key())


@pytest.fixture
def opened(tmp_path, parties):
    def open_as(raw, reader="a", limit=2**20):
        (path := tmp_path / "file").write_bytes(raw)
        file = read_sealed(path, parties[reader].authority)
        return file.address, file.open(parties[reader], limit)

    return open_as


def signed_anew(raw, signer, **changes):
    """Keep the encrypted content of a file under another header, which `signer` signs."""
    _, header, _, content = raw.split(b"\n", 3)
    own = seal(b"", REQUEST, signer, signer.key.public_key()).split(b"\n")[1]
    changes["certificate"] = sealed._Header.model_validate_json(own).certificate
    header = sealed._Header.model_validate_json(header).model_copy(update=changes)
    signed = sealed.FIRST_LINE + header.model_dump_json().encode() + b"\n"
    return signed + signer.key.sign(signed, sealed.SIGNING).hex().encode() + b"\n" + content


def test_only_its_reader_opens_a_file(whole, opened):
    assert opened(whole) == (REQUEST, CONTENT)
    assert b"mean age" not in whole
    for other in ("b", "server"):
        with pytest.raises(Unsound, match="another key"):
            opened(whole, other)


def test_no_damaged_file_opens(whole, opened):
    chance = random.Random(0)

    def damaged():
        start = chance.randrange(len(whole))
        end = start + chance.choice([1, 1, 2, 40])
        head, part, tail = whole[:start], whole[start:end], whole[end:]
        return chance.choice(
            [
                head,
                head + tail,
                head + part * 2 + tail,
                head + part.swapcase() + tail,
                head + chance.randbytes(len(part)) + tail,
                head + bytes([part[0] ^ 1 << chance.randrange(8)]) + part[1:] + tail,
                head + chance.choice([b"\n", b"\r", b" ", b"[" * 5000, b"9" * 400]) + part + tail,
            ]
        )

    as_people_damage_it = [b"", whole + b"\n", whole * 2, whole.replace(b"\n", b"\r\n")]
    for raw in {*as_people_damage_it, *(damaged() for _ in range(1500))} - {whole}:
        with pytest.raises(Unsound, match=r"cut short|altered"):
            opened(raw)


@pytest.mark.parametrize(
    "change", [{"exchange": 3}, {"study": "ffff"}, {"kind": "closing"}, {"token": "cd"}]
)
def test_the_content_is_bound_to_its_address(whole, opened, parties, change):
    assert opened(signed_anew(whole, parties["server"]))[1] == CONTENT
    with pytest.raises(Unsound, match="altered"):
        opened(signed_anew(whole, parties["server"], address=REQUEST.model_copy(update=change)))


def test_nobody_passes_for_another_sender(whole, opened, parties):
    with pytest.raises(Unsound, match="not signed by the sender that it names"):
        opened(signed_anew(whole, parties["b"]))
    with pytest.raises(Unsound, match="outside this consortium"):
        opened(signed_anew(whole, parties["foreign server"]))
    with pytest.raises(Unsound, match="altered"):
        opened(signed_anew(whole, replace(parties["server"], key=parties["b"].key)))
    of_a = REQUEST.with_kind("answer")
    answer = seal(CONTENT, of_a, parties["a"], parties["server"].key.public_key())
    with pytest.raises(Unsound, match="altered"):
        opened(
            signed_anew(answer, parties["b"], address=of_a.model_copy(update={"site": "b"})),
            "server",
        )


def test_an_oversized_file_is_refused_by_its_header(whole, opened, parties):
    with pytest.raises(Unsound, match="above the limit of 100 B"):
        opened(whole, limit=100)
    with pytest.raises(Unsound, match="above the limit"):
        opened(signed_anew(whole, parties["server"], size=10**15))


def test_a_mailbox_goes_by_content_and_passes_over_clutter(tmp_path, parties):
    tmp_path.chmod(0o775)
    mailbox = Mailbox(tmp_path, parties["server"])
    with creating_privately():
        path = mailbox.write(CONTENT, REQUEST, parties["a"].key.public_key())
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o644, 0o775]
    path.rename(path.with_name("x (1)"))
    for name in (".DS_Store", "Thumbs.db", "._x", "x.unskew:Zone.Identifier", "notes.txt"):
        path.with_name(name).write_text("text")
    fault, file = mailbox.scan(path.parent)
    assert isinstance(fault, Fault)
    assert (fault.path.name, file.address) == ("notes.txt", REQUEST)
