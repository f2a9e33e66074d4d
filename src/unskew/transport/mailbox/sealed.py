"""A sealed file: signed by its sender, encrypted for its reader, and bound to one exchange.

Three lines of text come first: the format, a JSON header, and the sender's signature of those two.
The rest is the encrypted content, whose size and SHA-256 are in the header. So whoever trusts the
authority can tell whose file it is and whether it is whole, and only its reader can open it.
"""

import base64
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cryptography import x509
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from pydantic import BaseModel, ConfigDict, Field

from unskew.certificates.authority import SERVER
from unskew.certificates.bundle import FOREIGN, Bundle, is_server, name_of, objection
from unskew.certificates.shared_secret import SIGNING
from unskew.core.amounts import amount
from unskew.core.errors import InputError
from unskew.core.version import VERSION

FORMAT = 1
OPENING = b"unskew sealed file "
FIRST_LINE = OPENING + b"%d\n" % FORMAT
LONGEST_LINE = 4096
LARGEST_CONTENT = 2**31 - 2**10  # what AES-GCM takes in one call
TAG_BYTES = 16
NONCE = bytes(12)  # each file has a key of its own
DAMAGED = "is cut short or altered"

Kind = Literal["request", "answer", "failure", "closing", "journal"]
FROM_SITES: tuple[Kind, ...] = "answer", "failure"
_Name = Annotated[str, Field(pattern=r"^\w[\w .()&+'-]{0,63}\Z")]
_Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}\Z")]


class Unsound(Exception):
    """A file cannot be trusted or opened. The message follows the file's name in a sentence."""


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", regex_engine="python-re")


class Address(_Strict):
    """What a file is bound to.

    Attributes:
        study: The random name of one carrying-out of a plan.
        exchange: The number of the exchange, from 1.
        site: The site that reads the file or, for an answer or a failure, that sends it.
        kind: A failure says why a site cannot answer. A journal's file is the coordinator's own.
        token: The random name of the exchange. An answer repeats that of its request.
    """

    study: Annotated[str, Field(pattern=r"^[0-9A-Za-z-]{1,64}\Z")]
    exchange: Annotated[int, Field(ge=0, lt=10**9)]
    site: _Name
    kind: Kind
    token: Annotated[str, Field(pattern=r"^[0-9a-f]{0,32}\Z")] = ""

    @property
    def sender(self) -> str:
        return self.site if self.kind in FROM_SITES else SERVER

    @property
    def reader(self) -> str:
        return self.site if self.kind in ("request", "closing") else SERVER

    def with_kind(self, kind: Kind) -> "Address":
        return self.model_copy(update={"kind": kind})


class _Header(_Strict):
    address: Address
    version: Annotated[str, Field(pattern=r"^[\w.+!-]{1,40}\Z")]
    certificate: str  # the sender's
    reader_key: _Digest
    one_time_key: str
    size: Annotated[int, Field(ge=TAG_BYTES)]
    sha256: _Digest


@dataclass(frozen=True)
class SealedFile:
    """A file whose header is signed by a party that the authority has certified."""

    path: Path
    certificate: x509.Certificate
    _header: _Header
    _content_start: int

    @property
    def address(self) -> Address:
        return self._header.address

    @property
    def version(self) -> str:
        return self._header.version

    def is_for(self, key: ec.EllipticCurvePublicKey) -> bool:
        return self._header.reader_key == _digest(_point(key))

    def encrypted(self, limit: int = LARGEST_CONTENT) -> bytes:
        """Return the encrypted content, if it is whole and within the limit."""
        size = self._header.size
        if size - TAG_BYTES > min(limit, LARGEST_CONTENT):
            raise Unsound(f"is above the limit of {amount(limit, 'B')} (see --max-message)")
        with self.path.open("rb") as file:
            file.seek(self._content_start)
            content = file.read(size + 1)
        if len(content) < size:
            raise Unsound(f"is cut short: its last {size - len(content):,} bytes are missing")
        if _digest(content) != self._header.sha256:
            raise Unsound("is altered")
        return content

    def open(self, reader: Bundle, limit: int = LARGEST_CONTENT) -> bytes:
        """Return the content."""
        if not self.is_for(reader.key.public_key()):
            raise Unsound(f"is encrypted for another key than that in {reader.folder}")
        content = self.encrypted(limit)
        try:
            point = bytes.fromhex(self._header.one_time_key)
            one_time = ec.EllipticCurvePublicKey.from_encoded_point(reader.key.curve, point)
            shared = reader.key.exchange(ec.ECDH(), one_time)
            cipher = _cipher(shared, self.address, one_time, reader.key.public_key())
            return cipher.decrypt(NONCE, content, _point(key_of(self.certificate)))
        except (ValueError, InvalidTag):
            raise Unsound("is altered") from None


def seal(
    content: bytes, address: Address, sender: Bundle, reader: ec.EllipticCurvePublicKey
) -> bytes:
    """Return the bytes of a file that only the holder of the key `reader` can open."""
    if len(content) > LARGEST_CONTENT:
        raise InputError(
            f"A message of {amount(len(content), 'B')} is too large for a mailbox. Use a smaller "
            "model, or connect the sites."
        )
    one_time = ec.generate_private_key(reader.curve)
    cipher = _cipher(one_time.exchange(ec.ECDH(), reader), address, one_time.public_key(), reader)
    # The sender's key is bound in, so that nobody else can sign this content as their own.
    encrypted = cipher.encrypt(NONCE, content, _point(sender.key.public_key()))
    header = _Header(
        address=address,
        version=VERSION,
        certificate=base64.b64encode(sender.certificate.public_bytes(Encoding.DER)).decode(),
        reader_key=_digest(_point(reader)),
        one_time_key=_point(one_time.public_key()).hex(),
        size=len(encrypted),
        sha256=_digest(encrypted),
    )
    signed = FIRST_LINE + header.model_dump_json().encode() + b"\n"
    return b"".join([signed, sender.key.sign(signed, SIGNING).hex().encode(), b"\n", encrypted])


def read_sealed(path: Path, authority: x509.Certificate) -> SealedFile:
    """Read and verify a file's header. Its certificate may have expired or been revoked."""
    with path.open("rb") as file:
        first, header_line, signature = (file.readline(LONGEST_LINE) for _ in range(3))
        content_start = file.tell()
    _check_format(first)
    if not re.fullmatch(rb"([0-9a-f]{2})+\n", signature):
        raise Unsound(DAMAGED)
    try:
        header = _Header.model_validate_json(header_line)
        certificate = x509.load_der_x509_certificate(base64.b64decode(header.certificate))
        key_of(certificate).verify(bytes.fromhex(signature.decode()), first + header_line, SIGNING)
    except Exception:  # a damaged certificate raises errors that share no narrower class
        raise Unsound(DAMAGED) from None
    if objection(certificate, authority) == FOREIGN:
        raise Unsound("is signed by someone from outside this consortium")
    sender = header.address.sender
    if (name_of(certificate), is_server(certificate)) != (sender, sender == SERVER):
        raise Unsound("is not signed by the sender that it names")
    return SealedFile(path, certificate, header, content_start)


def key_of(certificate: x509.Certificate) -> ec.EllipticCurvePublicKey:
    key = certificate.public_key()
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise InputError(
            f"The key of {name_of(certificate)} was not made by `unskew certs`. Make a new one."
        )
    return key


def _check_format(first_line: bytes) -> None:
    if first_line == FIRST_LINE:
        return
    if re.fullmatch(re.escape(OPENING) + rb"\d+\n", first_line):
        raise Unsound("is altered, or comes from a later version of unskew")
    if FIRST_LINE.startswith(first_line) or first_line.startswith(OPENING):
        raise Unsound(DAMAGED)
    raise Unsound("is not a file that unskew has sealed, or is altered")


def _cipher(
    shared: bytes,
    address: Address,
    one_time: ec.EllipticCurvePublicKey,
    reader: ec.EllipticCurvePublicKey,
) -> AESGCM:
    bound = json.dumps(address.model_dump(), sort_keys=True).encode()
    context = FIRST_LINE + _point(one_time) + _point(reader) + bound
    return AESGCM(HKDF(hashes.SHA256(), 32, None, context).derive(shared))


def _point(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
