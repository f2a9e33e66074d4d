"""Issuing, renewing and revoking certificates.

DIR/authority holds the signing key and a copy of all that it issued. DIR/server and each
DIR/<site> are bundles to hand out.
"""

import ipaddress
import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from unskew.certificates import bundle
from unskew.certificates.bundle import PEM, Roster, name_of, read_certificate, serial_of
from unskew.core.errors import InputError, unknown
from unskew.core.files import existing_file, write_atomic

SERVER, HOME = "server", "authority"
AUTHORITY_DAYS = 20 * 365
CLOCK_SKEW = timedelta(days=1)


class Authority:
    """Opens the authority in `folder`, or founds one there."""

    def __init__(self, folder: Path, days: float = 365) -> None:
        self._folder, self._home, self._days = folder, folder / HOME, days
        if not (self._home / bundle.CERTIFICATE).exists():
            self._found()
        self._key = bundle.read_key(self._home / bundle.KEY, folder)
        self._certificate = read_certificate(self._home / bundle.CERTIFICATE)
        self.roster = Roster.read(self._home)

    def add_server(self, hosts: Sequence[str]) -> None:
        """Certify the names under which sites will dial the coordinator."""
        names = x509.SubjectAlternativeName(list(map(_host_name, hosts)))
        path = self._folder / SERVER / bundle.KEY
        key = bundle.read_key(path, self._folder) if path.exists() else _new_key(path)
        self._issue(SERVER, key.public_key(), names)

    def add_sites(self, names: Sequence[str]) -> None:
        check_names(names, self.roster.sites)
        for name in names:
            self._enrol(name, _new_key(self._folder / name / bundle.KEY).public_key())

    def sign(self, request_file: Path) -> str:
        """Certify the key that a site made for itself, and return the site's name."""
        try:
            request = x509.load_pem_x509_csr(existing_file(request_file, "request").read_bytes())
        except ValueError:
            request = None
        if request is None or not request.is_signature_valid:
            raise InputError(f"{request_file} is no valid request. Make it with certs --request.")
        check_names([name_of(request)], self.roster.sites)
        self._enrol(name_of(request), request.public_key())
        return name_of(request)

    def renew(self, name: str) -> None:
        """A new certificate for the same key, which the authority need not hold."""
        if name not in (SERVER, *self.roster.sites):
            raise unknown("site", name, [SERVER, *self.roster.sites])
        old = self._latest(name)
        hosts = [
            e.value for e in old.extensions if isinstance(e.value, x509.SubjectAlternativeName)
        ]
        self._issue(name, old.public_key(), *hosts)
        self.publish()

    def revoke(self, name: str) -> None:
        """Void every certificate of a site. The name is then free for a new key."""
        if name not in self.roster.sites:
            raise unknown("site", name, self.roster.sites)
        serials = {*self.roster.revoked, *(issued.stem for issued in self._issued(name))}
        self.roster = Roster([s for s in self.roster.sites if s != name], sorted(serials))
        self.publish()

    def publish(self) -> None:
        """Write the roster, with each site's newest certificate, here and for the coordinator."""
        pems = {name: self._latest(name).public_bytes(PEM).decode() for name in self.roster.sites}
        self.roster = Roster(self.roster.sites, self.roster.revoked, pems)
        for folder in (self._home, self._folder / SERVER):
            folder.mkdir(exist_ok=True)
            self.roster.write(folder)

    def _found(self) -> None:
        if self._folder.exists() and {p.name for p in self._folder.iterdir()} - {HOME}:
            raise InputError(f"{self._folder} holds other files. Choose another --out.")
        key, name = _new_key(self._home / bundle.KEY), _subject(f"unskew {secrets.token_hex(6)}")
        certificate = (
            _draft(name, name, key.public_key(), AUTHORITY_DAYS)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .sign(key, hashes.SHA256())
        )
        Roster([], []).write(self._home)
        write_atomic(self._home / bundle.CERTIFICATE, certificate.public_bytes(PEM))

    def _enrol(self, name: str, public_key: Any) -> None:
        self._issue(name, public_key)
        self.roster = Roster([*self.roster.sites, name], self.roster.revoked)
        self.publish()

    def _issue(self, name: str, public_key: Any, *extensions: x509.ExtensionType) -> None:
        # One use each, so that no site can pose as the coordinator.
        use = ExtendedKeyUsageOID.SERVER_AUTH if name == SERVER else ExtendedKeyUsageOID.CLIENT_AUTH
        draft = _draft(_subject(name), self._certificate.subject, public_key, self._days)
        draft = draft.add_extension(x509.BasicConstraints(ca=False, path_length=None), True)
        for extension in (x509.ExtendedKeyUsage([use]), *extensions):
            draft = draft.add_extension(extension, critical=False)
        certificate = draft.sign(self._key, hashes.SHA256())
        files = {
            self._home / "issued" / name / f"{serial_of(certificate)}.pem": certificate,
            self._folder / name / bundle.CERTIFICATE: certificate,
            self._folder / name / bundle.AUTHORITY: self._certificate,
        }
        for path, content in files.items():
            bundle.write_private(path, content.public_bytes(PEM))

    def _issued(self, name: str) -> list[Path]:
        return list((self._home / "issued" / name).glob("*.pem"))

    def _latest(self, name: str) -> x509.Certificate:
        """Return a party's newest certificate. Copying a folder may have reset its files' times."""
        paths = [path for path in self._issued(name) if path.stem not in self.roster.revoked]
        paths.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
        return max(map(read_certificate, paths), key=lambda issued: issued.not_valid_before_utc)


def make_request(name: str, folder: Path) -> Path:
    """At a site: a key that never leaves it, and the file to have signed."""
    check_names([name])
    if (folder / name / bundle.KEY).exists():
        raise InputError(f"{folder / name} has a key already. Choose another --out.")
    key = _new_key(folder / name / bundle.KEY)
    draft = x509.CertificateSigningRequestBuilder().subject_name(_subject(name))
    write_atomic(folder / name / bundle.REQUEST, draft.sign(key, hashes.SHA256()).public_bytes(PEM))
    return folder / name / bundle.REQUEST


def check_names(names: Sequence[str], taken: Sequence[str] = ()) -> None:
    seen = {name.lower() for name in taken}
    for name in names:
        if not re.fullmatch(r"\w[\w .()&+'-]*", name) or len(name.encode()) > 64:
            raise InputError(
                f"'{name}' cannot name a site. Use up to 64 letters, digits, dots and hyphens."
            )
        if name.lower() in (SERVER, HOME):
            raise InputError(f"'{name}' is the name of another folder here. Rename the site.")
        if name.lower() in seen:
            raise InputError(
                f"There is a site '{name}' already. Use --renew, or --revoke it first."
            )
        seen.add(name.lower())


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    bundle.write_private(path, bundle.key_pem(key))
    return key


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(
    subject: x509.Name, issuer: x509.Name, public_key: Any, days: float
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(
            issuer, subject, public_key, x509.random_serial_number(), None, None, []
        )
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + timedelta(days))
    )


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", host):
            raise InputError(
                f"--host '{host}' is no host name or address. Give it without a port."
            ) from None
        return x509.DNSName(host)
