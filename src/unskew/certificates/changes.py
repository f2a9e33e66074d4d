"""`certs`: what to do to the certificates, and what to tell the user to do next."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unskew.certificates import bundle
from unskew.certificates.authority import HOME, SERVER, Authority, check_names, make_request
from unskew.certificates.bundle import Roster
from unskew.core.errors import InputError
from unskew.core.files import restrict_to_owner

LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class CertificateChanges:
    sites: Sequence[str]
    hosts: Sequence[str]
    requests: Sequence[Path]
    renewed: Sequence[str]
    revoked: Sequence[str]


def request_certificate(name: str, out: Path) -> list[str]:
    request = make_request(name, out)
    restrict_to_owner(request)
    return [
        f"Send {request} to the authority, which runs: unskew certs --sign {request.name} --out DIR",
        f"Put the {bundle.CERTIFICATE} and {bundle.AUTHORITY} that come back in {request.parent}.",
    ]


def certify(changes: CertificateChanges, out: Path, days: int) -> list[str]:
    founding = not (out / HOME / bundle.CERTIFICATE).exists()
    # With nothing else to do, it gives an earlier release's roster the sites' certificates.
    if not any(vars(changes).values()) and (founding or Roster.read(out / HOME).certificates):
        raise InputError("Say what to do, as in: unskew certs --sites a,b --host HOST --out DIR.")
    if founding and (changes.requests or changes.renewed or changes.revoked):
        raise InputError(f"{out} holds no authority. Give --out the folder that it was made in.")
    check_names(changes.sites)
    authority, done = Authority(out, days), []
    if changes.hosts or not (out / SERVER / bundle.CERTIFICATE).exists():
        authority.add_server(hosts := changes.hosts or LOOPBACK)
        done.append(f"{out / SERVER}: for the coordinator, which sites dial as {', '.join(hosts)}")
    for name in changes.revoked:
        authority.revoke(name)
        done.append(f"{name} is revoked")
    authority.add_sites(changes.sites)
    done += [f"{out / name}: for {name} alone. Hand it over privately" for name in changes.sites]
    for name in map(authority.sign, changes.requests):
        done.append(f"{out / name}: send these two files back to {name}")
    for name in changes.renewed:
        authority.renew(name)
        done.append(f"{out / name / bundle.CERTIFICATE}: replaces the one that {name} has")
    authority.publish()
    restrict_to_owner(out.resolve(), *out.rglob("*"))
    if founding:
        done.append(f"{out / HOME}: the signing key. Keep it, away from the coordinator")
    else:
        done.append(
            f"{out / SERVER / bundle.ROSTER}: copy it to the coordinator, if that is elsewhere"
        )
    return done
