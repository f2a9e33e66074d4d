"""The frames of a stream: a kind, the number of the call that they belong to, and some bytes.

A message of any size travels as chunks. The first byte keeps its meanings in every version, so
that a mismatch can always be explained.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from queue import Empty, SimpleQueue

from unskew.core.amounts import amount
from unskew.transport.base import BadFrame

SERVICE, METHOD = "unskew.Sites", "Talk"
# A frame is the only sign of life, so one must cross even a slow link well within the timeout.
CHUNK_BYTES = 2**15
HEADER = struct.Struct("<BQ")
BEAT_SECONDS = 1.0
TIMEOUT_KEY = "unskew-timeout"  # the coordinator's --timeout, in the metadata of its answer
NEVER_MS = 2**31 - 1
GRPC_OPTIONS = (
    ("grpc.max_receive_message_length", CHUNK_BYTES + HEADER.size),
    ("grpc.enable_retries", 0),
    # gRPC's own pings and settings queue behind our data, and it would hang up after a minute.
    ("grpc.http2.ping_timeout_ms", NEVER_MS),
    ("grpc.http2.settings_timeout", NEVER_MS),
)


class FrameKind(IntEnum):
    CHUNK = 0
    LAST_CHUNK = 1
    BEAT = 2  # "still here", also while a long step runs
    REFUSED = 3  # with the reason; the site must not dial again
    DONE = 4


def frame(kind: FrameKind, body: bytes | memoryview = b"", call: int = 0) -> bytes:
    return HEADER.pack(kind, call) + body


def parse(raw: bytes) -> tuple[FrameKind, int, memoryview]:
    try:
        kind, call = HEADER.unpack_from(raw)
        return FrameKind(kind), call, memoryview(raw)[HEADER.size :]
    except (struct.error, ValueError):
        raise BadFrame("a malformed message") from None


class Outbox:
    """What one side has yet to send. Iterating it gives frames, and beats while there are none."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[int, bytes] | bytes | None] = SimpleQueue()

    def send(self, call: int, message: bytes) -> None:
        self._queue.put((call, message))

    def close(self, last: bytes | None = None) -> None:
        self._queue.put(last)

    def __iter__(self) -> Iterator[bytes]:
        yield frame(FrameKind.BEAT)
        while True:
            try:
                item = self._queue.get(timeout=BEAT_SECONDS)
            except Empty:
                yield frame(FrameKind.BEAT)
                continue
            if not isinstance(item, tuple):
                yield from filter(None, [item])
                return
            call, message = item[0], memoryview(item[1])
            for start in range(0, max(len(message), 1), CHUNK_BYTES):
                kind = (
                    FrameKind.LAST_CHUNK if start + CHUNK_BYTES >= len(message) else FrameKind.CHUNK
                )
                yield frame(kind, message[start : start + CHUNK_BYTES], call)


def wire_bytes(message: bytes) -> int:
    """The size of the frames that carry `message`."""
    return len(message) + HEADER.size * max(-(-len(message) // CHUNK_BYTES), 1)


class Assembly:
    """Joins chunks, and gives up as soon as they exceed the limit."""

    def __init__(self) -> None:
        self._chunks: list[memoryview] = []
        self._size = 0

    def add(self, kind: FrameKind, chunk: memoryview, limit: int) -> bytes | None:
        self._size += len(chunk)
        if self._size > limit:
            raise BadFrame(f"a message above the limit of {amount(limit, 'B')} (see --max-message)")
        if kind is FrameKind.CHUNK and len(chunk) != CHUNK_BYTES:
            raise BadFrame("a malformed message")
        self._chunks.append(chunk)
        if kind is FrameKind.CHUNK:
            return None
        message, self._chunks, self._size = b"".join(self._chunks), [], 0
        return message
