"""The HOST:PORT that a coordinator listens on and a site dials."""

import ipaddress
import re
import socket

from unskew.core.errors import InputError


def checked_address(text: str) -> tuple[str, int]:
    """The host and port of HOST:PORT. A bare port is on loopback."""
    refusal = InputError(
        f"'{text}' is not an address. Write it as HOST:PORT, like 127.0.0.1:7443 or [::1]:7443."
    )
    match = re.fullmatch(r"(?:(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]*):)?(\d{1,5})", text.strip())
    if match is None or int(match[2]) > 65535:
        raise refusal
    host = match[1] or "127.0.0.1"
    if host.startswith("["):  # gRPC compares it, as text, with the certificate's shortest form
        try:
            packed = ipaddress.IPv6Address(host[1:-1]).packed
        except ValueError:
            raise refusal from None
        host = f"[{socket.inet_ntop(socket.AF_INET6, packed)}]"
    return host, int(match[2])


def is_local(host: str) -> bool:
    """Whether `host` names this machine, which a proxy would take to mean itself, or not know."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        name = host.lower().rstrip(".")
        return name.rpartition(".")[2] == "localhost" or name == socket.gethostname().lower()
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
