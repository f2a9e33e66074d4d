from base64 import b64encode
from contextlib import closing

import pytest

from tests.processes import until
from tests.transport.relay import Relay
from unskew.transport.grpc.proxy import proxy_for

PROXY = "http://127.0.0.1:3128"  # the tests that name it open no socket


@pytest.mark.parametrize(
    ("host", "variables", "url"),
    [
        ("fl.example.org", {}, None),
        ("fl.example.org", {"HTTPS_PROXY": PROXY}, PROXY),
        ("fl.example.org", {"HTTPS_PROXY": "127.0.0.1:3128"}, PROXY),
        ("fl.example.org", {"HTTPS_PROXY": "http://127.0.0.1:1", "https_proxy": PROXY}, PROXY),
        ("fl.example.org", {"HTTPS_PROXY": PROXY, "http_proxy": "http://127.0.0.1:1"}, PROXY),
        ("fl.example.org", {"GRPC_PROXY": PROXY, "https_proxy": "http://127.0.0.1:1"}, PROXY),
        ("fl.example.org", {"HTTPS_PROXY": PROXY, "NO_PROXY": "a.test, .example.org"}, None),
        ("FL.example.org", {"https_proxy": PROXY, "NO_PROXY": "fl.Example.org:7443"}, None),
        ("fl.example.org", {"HTTPS_PROXY": PROXY, "NO_PROXY": "*"}, None),
        ("fl.example.org", {"HTTPS_PROXY": PROXY, "NO_PROXY": "*.example.org"}, None),
        ("fl.example.org", {"HTTPS_PROXY": PROXY, "no_proxy": "example.org"}, None),
        ("fl.example.org", {"HTTPS_PROXY": PROXY, "NO_PROXY": "example.com"}, PROXY),
        ("192.0.2.7", {"HTTPS_PROXY": PROXY, "NO_PROXY": "192.0.2.0/24"}, None),
        ("192.0.2.7", {"HTTPS_PROXY": PROXY, "NO_PROXY": "192.0.2.128/25"}, PROXY),
        ("[2001:db8::1]", {"HTTPS_PROXY": PROXY, "NO_PROXY": "2001:db8::1"}, None),
        ("localhost", {"HTTPS_PROXY": PROXY}, None),
    ],
)
def test_the_variables_count_in_either_case(host, variables, url, monkeypatch, said):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    proxy = proxy_for(host, 7443, said.append)
    assert (proxy and proxy.url, said) == (url, [])


def test_a_proxy_that_grpc_cannot_use_is_named_and_a_password_is_not(monkeypatch, said):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://me:secret@127.0.0.1:1080")
    assert proxy_for("fl.example.org", 7443, said.append) is None
    assert "https_proxy is not an http:// proxy" in said[0] and "secret" not in said[0]
    monkeypatch.setenv("HTTPS_PROXY", "http://me:secret@127.0.0.1:3128/")
    assert proxy_for("fl.example.org", 7443, said.append).address == "127.0.0.1:3128"


@pytest.mark.parametrize("exempt", [False, True])
def test_a_site_joins_through_an_upper_case_proxy(exempt, server, dial, monkeypatch):
    monkeypatch.setattr("unskew.transport.grpc.proxy.is_local", lambda host: False)
    with closing(Relay(server.address, is_proxy=True)) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:secret@{proxy.address}/")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if exempt else "example.org")
        with dial(server.address):
            until(lambda: server.lines)
    if exempt:
        assert proxy.requests == []
    else:
        assert proxy.requests[0].startswith(f"CONNECT {server.address} ")
        assert b64encode(b"me:secret").decode() in proxy.requests[0]
