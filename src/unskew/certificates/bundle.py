"""A folder with one party's key, its certificate, and the authority that it trusts."""

import hashlib
import json
import os
import shlex
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from pydantic import TypeAdapter

from unskew.core.errors import InputError
from unskew.core.files import OTHERS, existing_file, read_json, restrict_to_owner, write_atomic

KEY, CERTIFICATE, AUTHORITY = "key.pem", "cert.pem", "authority.pem"
REQUEST, ROSTER = "request.pem", "roster.json"
ROSTER_FORMAT = 1
PEM = serialization.Encoding.PEM
FOREIGN = "comes from another authority"


@dataclass(frozen=True)
class Roster:
    """The sites that the coordinator expects, in order, and the serial numbers that it refuses.

    `certificates` has each site's in PEM, by name. A roster of an earlier release has none.
    """

    sites: list[str]
    revoked: list[str]
    certificates: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def read(folder: Path) -> "Roster":
        found = read_json(folder / ROSTER, "roster")
        if not isinstance(found, dict) or found.get("format") != ROSTER_FORMAT:
            raise InputError(f"{folder / ROSTER} is no roster of this version. Upgrade unskew.")
        try:
            roster = TypeAdapter(Roster).validate_python(found)
            for name in roster.certificates:
                roster.certificate(name)
        except ValueError:
            raise InputError(
                f"{folder / ROSTER} is damaged. Copy it again from the authority."
            ) from None
        return roster

    def certificate(self, name: str) -> x509.Certificate | None:
        pem = self.certificates.get(name)
        return None if pem is None else x509.load_pem_x509_certificate(pem.encode())

    def write(self, folder: Path) -> None:
        write_atomic(folder / ROSTER, json.dumps({"format": ROSTER_FORMAT, **vars(self)}, indent=2))


@dataclass(frozen=True)
class Bundle:
    folder: Path
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate
    authority: x509.Certificate

    @staticmethod
    def read(folder: Path, *, for_server: bool) -> "Bundle":
        """It refuses here what TLS would refuse later without saying why."""
        if not (folder / KEY).exists():
            party = "server" if for_server else "<site>"
            raise InputError(
                f"{folder} has no {KEY}. Give --certs the DIR/{party} that `unskew certs` made."
            )
        own, authority = (read_certificate(folder / name) for name in (CERTIFICATE, AUTHORITY))
        bundle = Bundle(folder, read_key(folder / KEY), own, authority)
        if is_server(own) != for_server:
            whose = "a site's" if for_server else "the coordinator's"
            raise InputError(f"{folder} holds {whose} certificate. Give --certs your own folder.")
        if problem := objection(own, authority):
            raise InputError(
                f"The certificate in {folder} {problem}. Ask for a new one: unskew certs --renew "
                f"{'server' if for_server else name_of(own)}."
            )
        if own.public_key() != bundle.key.public_key():
            raise InputError(f"The certificate in {folder} is for another key. Have yours signed.")
        return bundle

    @property
    def name(self) -> str:
        return name_of(self.certificate)

    def pems(self) -> tuple[bytes, bytes, bytes]:
        """The authority, the key and the certificate."""
        return (
            self.authority.public_bytes(PEM),
            key_pem(self.key),
            self.certificate.public_bytes(PEM),
        )


def name_of(signed: x509.Certificate | x509.CertificateSigningRequest) -> str:
    names = signed.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return str(names[0].value) if names else ""


def serial_of(certificate: x509.Certificate) -> str:
    return f"{certificate.serial_number:x}"


def key_digest(certificate: x509.Certificate) -> str:
    """Hash a certificate's public key, which a renewal keeps."""
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return hashlib.sha256(certificate.public_key().public_bytes(*form)).hexdigest()


def is_server(certificate: x509.Certificate) -> bool:
    uses = [e.value for e in certificate.extensions if isinstance(e.value, x509.ExtendedKeyUsage)]
    return any(ExtendedKeyUsageOID.SERVER_AUTH in use for use in uses)


def objection(certificate: x509.Certificate, authority: x509.Certificate) -> str | None:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return FOREIGN
    if datetime.now(UTC) > certificate.not_valid_after_utc:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d}"
    return None


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(existing_file(path, "certificate").read_bytes())
    except ValueError:
        raise InputError(f"{path} is not a PEM certificate. Copy it again.") from None


def read_key(path: Path, folder: Path | None = None) -> ec.EllipticCurvePrivateKey:
    """Read a private key that only its owner can read. `folder` holds all the keys to mend."""
    if existing_file(path, "key").stat().st_mode & OTHERS and os.name == "posix":
        raise InputError(
            f"Other users of this machine can read or change the private key {path}, as happens "
            f"when it is copied. Run: chmod -R go-rwx {shlex.quote(str(folder or path.parent))}"
        )
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except PermissionError:
        raise InputError(f"You may not read the key {path}. Make yourself its owner.") from None
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{path} is not a key made by `unskew certs`. Copy it again.")
    return key


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def write_private(path: Path, content: bytes) -> None:
    """Write a file that only its owner could ever read, in a folder that is likewise private."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    restrict_to_owner(path.parent.resolve())
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)  # which would keep its permissions
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
