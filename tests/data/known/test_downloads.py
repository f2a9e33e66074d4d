"""Downloads from a server on loopback that fails as real ones do."""

import hashlib
import random
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest
import requests

from tests.packing import zipped
from unskew import InputError
from unskew.data.readers import downloads
from unskew.data.readers.downloads import PublishedFile, fetch
from unskew.data.readers.known.catalogue import KNOWN

CONTENT = zipped({"a": random.Random(0).randbytes(1_200_000)})
FILE = PublishedFile("http://127.0.0.1/first/a.zip", (hashlib.md5(CONTENT).hexdigest(),))
CONFIRMATION = (
    b'<form id="download-form" action="https://drive.usercontent.google.com/download">'
    b'<input type="hidden" name="confirm" value="t"></form>'
)


class Handler(BaseHTTPRequestHandler):
    """Each request is met with the next of the server's `faults`, and after those properly."""

    def do_GET(self):
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.server.asked.append((self.path, self.headers["Range"]))
        if fault == "hang up":
            return
        if isinstance(fault, int):
            self.send_error(fault)
            return
        start = int((self.headers["Range"] or "bytes=0-")[6:-1])
        body = fault if isinstance(fault, bytes) else CONTENT[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Range", f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}")
        if isinstance(fault, bytes):
            self.send_header("Content-Type", "text/html")
        else:
            self.send_header("Content-Disposition", 'attachment; filename="a.zip"')
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)


@pytest.fixture
def server(monkeypatch):
    """It gets every request, whatever host the address names."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, request = [], requests.Session.request

        def on_loopback(session, method, url, **options):
            url = urlsplit(url)._replace(scheme="http", netloc=f"127.0.0.1:{server.server_port}")
            session.trust_env = False
            return request(session, method, url.geturl(), **options)

        monkeypatch.setattr(requests.Session, "request", on_loopback)
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        monkeypatch.delenv(downloads.OFFLINE)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("faults", [["hang up"], ["hang up", "drop", "hang up"]])
def test_a_passing_fault_is_outlasted(server, faults, tmp_path):
    server.faults = list(faults)
    (path,) = fetch([FILE], tmp_path)
    assert path.read_bytes() == CONTENT and list(tmp_path.iterdir()) == [path]


def test_a_broken_transfer_goes_on_from_where_it_broke(server, tmp_path):
    server.faults = ["drop"]
    assert fetch([FILE], tmp_path)[0].read_bytes() == CONTENT
    assert [bool(rest) for _, rest in server.asked] == [False, True]


def test_the_sources_are_tried_in_turn(server, tmp_path, monkeypatch):
    monkeypatch.setenv(downloads.MIRROR, "http://127.0.0.1/own/")
    server.faults = [503, b"other bytes"]
    file = replace(FILE, mirrors=("http://127.0.0.1/second/a.zip",))
    assert fetch([file], tmp_path / "set")[0].read_bytes() == CONTENT
    assert [path for path, _ in server.asked] == ["/own/set/a.zip", "/first/a.zip", "/second/a.zip"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("hang up", "the connection failed"),
        (404, r"answered 404\)"),
        (429, "answered 429, so try again later"),
        (b"other bytes", "its checksum is wrong"),
    ],
)
def test_a_lasting_fault_is_named_and_leaves_nothing(server, fault, cause, tmp_path):
    server.faults = [fault] * 99
    with pytest.raises(InputError, match=cause):
        fetch([FILE], tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["pacs", "digits-dg"])
def test_google_drives_confirmation_is_passed(server, name, tmp_path):
    server.faults = [CONFIRMATION]
    assert fetch(KNOWN[name].files, tmp_path)[0].read_bytes() == CONTENT
    assert server.asked[-1][0] == "/download?confirm=t"


def test_google_drives_refusal_is_named(server, tmp_path):
    server.faults = [b'<p class="uc-error-subcaption">Too many users</p>']
    with pytest.raises(InputError, match="Google Drive does not hand it out"):
        fetch(KNOWN["pacs"].files, tmp_path)
