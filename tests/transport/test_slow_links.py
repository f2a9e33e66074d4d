"""Slow and dead links. A minute is scaled down to seconds, unless UNSKEW_TEST_REAL_LINKS=1."""

import os
import random
import threading
import time
from contextlib import closing, suppress

import pytest

from tests.processes import until
from tests.transport.relay import Relay
from unskew.transport.grpc import client, frames
from unskew.transport.grpc.call import CallTimeout, GrpcCall

pytestmark = pytest.mark.slow

# gRPC's own time limits cannot be scaled down, so only the real minute meets them.
REAL_SCALE = bool(os.environ.get("UNSKEW_TEST_REAL_LINKS"))
PATIENCE = 60 if REAL_SCALE else 3


@pytest.fixture(autouse=True)
def _scaled_down(monkeypatch):
    if not REAL_SCALE:
        monkeypatch.setattr(client, "SILENCE_SECONDS", PATIENCE)
        monkeypatch.setattr(frames, "BEAT_SECONDS", 0.1)


def echoed(server, site, message, check):
    """Send the site a message, and return its answer, which is the same bytes."""

    def echo():
        with suppress(client.Done):
            while request := site.receive():
                request.answer(request.message)

    threading.Thread(target=echo, daemon=True).start()
    call = GrpcCall(server, CallTimeout(PATIENCE, check))
    call.send(0, message)
    return call.gather([0], lambda _, answer: answer)[0]


def test_a_transfer_that_outlasts_the_timeout_finishes_in_both_directions(server, dial, said):
    message = random.Random(0).randbytes(2**20)

    def check():
        assert link.connections == 1

    rate = len(message) / (1.3 * PATIENCE)
    with closing(Relay(server.address, rate)) as link, dial(link.address) as site:
        until(lambda: server.lines)
        assert echoed(server, site, message, check) == message
        assert not [line for line in said if "silent" in line or "Lost" in line]


def test_a_dead_link_is_noticed_at_both_ends_after_the_studys_timeout(server, dial, said):
    server.timeout = 1.5 * PATIENCE
    with closing(Relay(server.address)) as link, dial(link.address) as site:
        until(lambda: any("Joined" in line for line in said))
        link.go_dead()
        died_at = time.monotonic()

        def check():
            assert time.monotonic() < died_at + 40 * PATIENCE

        assert echoed(server, site, b"again", check) == b"again"
        assert time.monotonic() > died_at + PATIENCE * 7 / 6  # the site bore the longer silence
        assert link.connections == 2
        assert "Lost the coordinator. Dialling again." in said
        assert any(f"a has been silent for {PATIENCE} s" in line for line in said)
