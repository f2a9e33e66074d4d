"""The frames of a stream: a kind, the number of the call that they belong to, and some bytes.

A message of any size travels as chunks. The first byte keeps its meanings in every version, so
that a mismatch can always be explained.
"""

import re
import struct
from collections.abc import Iterator
from enum import IntEnum
from queue import Empty, SimpleQueue

from unskew.core.amounts import amount
from unskew.core.errors import InputError

SERVICE, METHOD = "unskew.Sites", "Talk"
CHUNK_BYTES = 2**20
HEADER = struct.Struct("<BQ")
BEAT_SECONDS = 1.0
GRPC_OPTIONS = (
    ("grpc.max_receive_message_length", CHUNK_BYTES + HEADER.size),
    ("grpc.enable_retries", 0),
)


class Kind(IntEnum):
    CHUNK = 0
    LAST_CHUNK = 1
    BEAT = 2  # "still here", also while a long step runs
    REFUSED = 3  # with the reason; the site must not dial again
    DONE = 4


class BadFrame(Exception):
    """The other side broke the protocol."""


def frame(kind: Kind, body: bytes | memoryview = b"", call: int = 0) -> bytes:
    return HEADER.pack(kind, call) + body


def parse(raw: bytes) -> tuple[Kind, int, memoryview]:
    try:
        kind, call = HEADER.unpack_from(raw)
        return Kind(kind), call, memoryview(raw)[HEADER.size :]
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
        yield frame(Kind.BEAT)
        while True:
            try:
                item = self._queue.get(timeout=BEAT_SECONDS)
            except Empty:
                yield frame(Kind.BEAT)
                continue
            if not isinstance(item, tuple):
                yield from filter(None, [item])
                return
            call, message = item[0], memoryview(item[1])
            for start in range(0, max(len(message), 1), CHUNK_BYTES):
                kind = Kind.LAST_CHUNK if start + CHUNK_BYTES >= len(message) else Kind.CHUNK
                yield frame(kind, message[start : start + CHUNK_BYTES], call)


def wire_bytes(message: bytes) -> int:
    """The size of the frames that carry `message`."""
    return len(message) + HEADER.size * max(-(-len(message) // CHUNK_BYTES), 1)


class Assembly:
    """Joins chunks, and gives up as soon as they exceed the limit."""

    def __init__(self) -> None:
        self._chunks: list[memoryview] = []
        self._size = 0

    def add(self, kind: Kind, chunk: memoryview, limit: int) -> bytes | None:
        self._size += len(chunk)
        if self._size > limit:
            raise BadFrame(f"a message above the limit of {amount(limit, 'B')} (see --max-message)")
        if kind is Kind.CHUNK and len(chunk) != CHUNK_BYTES:
            raise BadFrame("a malformed message")
        self._chunks.append(chunk)
        if kind is Kind.CHUNK:
            return None
        message, self._chunks, self._size = b"".join(self._chunks), [], 0
        return message


def checked_address(text: str) -> tuple[str, int]:
    """The host and port of HOST:PORT. A bare port is on loopback."""
    match = re.fullmatch(r"(?:(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]*):)?(\d{1,5})", text.strip())
    if match is None or int(match[2]) > 65535:
        raise InputError(f"'{text}' is not an address. Write it as HOST:PORT, like 127.0.0.1:7443.")
    return match[1] or "127.0.0.1", int(match[2])


def printable(text: str, most: int = 400) -> str:
    """The other side's words, made safe for a terminal."""
    return "".join(char if char.isprintable() else " " for char in text[:most])
