import os
from contextlib import closing

import pytest

from unskew.certificates.bundle import Bundle
from unskew.certificates.changes import CertificateChanges, certify
from unskew.transport.grpc.client import GrpcClient
from unskew.transport.grpc.server import GrpcServer


@pytest.fixture(autouse=True)
def _without_this_machines_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def said():
    """What the coordinator and the site have told their operators."""
    return []


@pytest.fixture
def server(tmp_path, said):
    """A coordinator on loopback that expects the site "a"."""
    certify(CertificateChanges(["a"], ["127.0.0.1"], [], [], []), tmp_path, 1)
    bundle = Bundle.read(tmp_path / "server", for_server=True)
    server = GrpcServer(bundle, ["a"], "127.0.0.1:0", said.append)
    yield server
    server.close(done=True)


@pytest.fixture
def dial(server, tmp_path, said):
    """Start the site "a", for the length of a `with` block."""
    bundle = Bundle.read(tmp_path / "a", for_server=False)
    return lambda address: closing(GrpcClient(bundle, address, "id", 2**24, said.append))
