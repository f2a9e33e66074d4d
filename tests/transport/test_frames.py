import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unskew.transport.grpc import frames


@given(st.integers(0, 3), st.integers(-2, 2))
def test_a_message_of_any_size_comes_back_whole(chunks, more):
    message = random.Random(0).randbytes(max(chunks * frames.CHUNK_BYTES + more, 0))
    outbox, assembly = frames.Outbox(), frames.Assembly()
    outbox.send(7, message)
    outbox.close()
    _, *sent = outbox
    assert sum(map(len, sent)) == frames.wire_bytes(message)
    joined = [assembly.add(kind, body, len(message)) for kind, _, body in map(frames.parse, sent)]
    assert joined == [None] * (len(sent) - 1) + [message]


@given(st.binary(max_size=20))
def test_any_bytes_are_a_frame_or_are_refused(raw):
    if len(raw) >= frames.HEADER.size and raw[0] <= max(frames.FrameKind):
        kind, call, body = frames.parse(raw)
        assert frames.frame(kind, body, call) == raw
    else:
        with pytest.raises(frames.BadFrame):
            frames.parse(raw)
