"""Choosing the proxy that a site dials through, since gRPC reads only lower-case variables."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.request import getproxies_environment

from requests.utils import should_bypass_proxies

from unskew.core.errors import printable
from unskew.transport.grpc.addresses import is_local


class Proxy(NamedTuple):
    url: str
    address: str  # without the user's name and password


def proxy_for(host: str, port: int, say: Callable[[str], None]) -> Proxy | None:
    """Find the environment's proxy for this host, in gRPC's order. Lower case prevails."""
    settings = getproxies_environment()
    kind = next((kind for kind in ("grpc", "https", "http") if kind in settings), None)
    if kind is None or is_local(host):
        return None
    exempt = settings.get("no_grpc", settings.get("no", "")).lower().replace("*.", ".")
    if exempt and should_bypass_proxies(f"https://{host}:{port}", exempt):
        return None
    scheme, _, location = settings[kind].strip().rpartition("://")
    if scheme.lower() not in ("", "http"):
        say(f"Dialling directly: {kind}_proxy is not an http:// proxy, and gRPC can use no other.")
        return None
    return Proxy(f"http://{location}", printable(location.rpartition("@")[2].rstrip("/")))
