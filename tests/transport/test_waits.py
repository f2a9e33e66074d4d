"""The coordinator says whom it waits for, and keeps quiet in ordinary rounds."""

import re
from types import SimpleNamespace

from unskew.transport.grpc import waits


def test_only_the_first_wait_and_unusually_long_ones_are_told(monkeypatch):
    clock, said = SimpleNamespace(now=0), []
    monkeypatch.setattr(waits, "time", SimpleNamespace(monotonic=lambda: clock.now))
    server = SimpleNamespace(names="abc", lines={0: None, 1: None}, say=said.append)

    def waited(seconds, longest, waiting=lambda second: {1, 2}):
        said.clear()
        wait = waits.Wait(server, longest)
        for second in range(seconds):
            clock.now += 1
            wait.tell(waiting(second))
        return wait.longest

    longest = waited(40, None, lambda second: {1, 2} if second < 30 else {2})
    assert [re.sub(r"since [\d: -]+ \(.+?\) ", "", line) for line in said] == [
        "Waiting for b (connected, the plan is not yet approved there) and c (not connected).",
        "Waiting for c (not connected).",
    ]
    longest = waited(50, longest)
    assert len(said) == 1 and "b (connected, at work)" in said[0]
    longest = waited(70, longest)
    assert not said
    waited(24 * 3600, longest)
    assert 20 < len(said) < 35
