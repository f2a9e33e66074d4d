import socket
from contextlib import closing
from queue import SimpleQueue

import pytest

from unskew import InputError
from unskew.certificates.bundle import Bundle
from unskew.certificates.changes import CertificateChanges, certify
from unskew.transport.grpc.addresses import checked_address, is_local
from unskew.transport.grpc.client import GrpcClient
from unskew.transport.grpc.server import GrpcServer


@pytest.mark.parametrize("host", ["[2001:db8::1]", "[2001:0DB8:0000:0000:0000:0000:0000:0001]"])
def test_an_ipv6_address_has_one_spelling(host):
    assert checked_address(f"{host}:7443") == ("[2001:db8::1]", 7443)


def test_addresses_default_to_loopback():
    assert checked_address("80") == checked_address(":80") == ("127.0.0.1", 80)


@pytest.mark.parametrize(
    "text", ["::1:7443", "[1:2]:7443", "host:99999", "host", "unix:/tmp/x", "https://host:1"]
)
def test_what_is_no_address_is_refused(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        checked_address(text)


def test_only_this_machine_is_local():
    here = ["127.0.0.2", "[::1]", "[::ffff:127.0.0.1]", "LocalHost", socket.gethostname()]
    assert all(map(is_local, here))
    assert not any(map(is_local, ["192.0.2.1", "[2001:db8::1]", "localhost.example.org"]))


@pytest.mark.parametrize("host", ["127.0.0.1", "[0:0:0:0:0:0:0:1]"])
def test_a_site_reaches_this_machine_whatever_the_proxy(host, tmp_path, monkeypatch):
    certify(CertificateChanges(["a"], [host], [], [], []), tmp_path, 1)
    ours, theirs = (
        Bundle.read(tmp_path / "server", for_server=True),
        Bundle.read(tmp_path / "a", for_server=False),
    )
    try:
        server = GrpcServer(ours, ["a"], f"{host}:0", lambda text: None)
    except InputError:
        pytest.skip(f"this machine has no {host}")
    said = SimpleQueue()
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # and not listening
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "example.org")
        address = f"{host}:{server.address.rpartition(':')[2]}"
        try:
            with closing(GrpcClient(theirs, address, "id", 2**20, said.put)):
                assert said.get(timeout=30).startswith("Joined")
        finally:
            server.close(done=True)
