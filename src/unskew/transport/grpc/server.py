"""The coordinator's end: it admits sites and keeps one stream to each."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import grpc
from cryptography import x509

from unskew.certificates.bundle import Bundle, Roster, name_of, objection, serial_of
from unskew.core.errors import InputError, printable
from unskew.core.version import VERSION
from unskew.transport.base import DEFAULT_LIMIT, BadFrame
from unskew.transport.grpc import frames
from unskew.transport.grpc.addresses import checked_address
from unskew.transport.grpc.frames import Assembly, FrameKind, Outbox, frame

SPARE_STREAMS = 32
RECHECK_SECONDS = 1.0
OPTIONS = (
    *frames.GRPC_OPTIONS,
    ("grpc.so_reuseport", 0),
    # How long TCP may stall. The default of 20 s is less than a slow proxy takes to make room.
    ("grpc.keepalive_timeout_ms", 600_000),
)


@dataclass(eq=False)
class Connection:
    """One connection of one site. `identity` belongs to its state folder."""

    site: int
    identity: str
    certificate: x509.Certificate
    outbox: Outbox = field(default_factory=Outbox)
    is_open: bool = True
    has_proposal: bool = False
    setup: bytes | None = None  # the latest that it was sent
    awaited: int = 0  # the call whose replies are wanted; any others are dropped


@dataclass(frozen=True)
class Incoming:
    line: Connection
    call: int
    message: bytes


class GrpcServer:
    """`events` gets each awaited message, and None whenever a line opens or closes."""

    def __init__(
        self, bundle: Bundle, names: Sequence[str], address: str, say: Callable[[str], None]
    ) -> None:
        self.names = names
        self.say = say
        self.limit = DEFAULT_LIMIT
        self.timeout = 0.0  # seconds of silence that the sites are asked to bear
        self.lines: dict[int, Connection] = {}
        self.heard_at = [time.monotonic()] * len(names)
        self.events: SimpleQueue[Incoming | None] = SimpleQueue()
        self._bundle = bundle
        self._revoked = Roster.read(bundle.folder).revoked
        self._lock = threading.Lock()
        self._server, self.address = self._listen(address)

    def dismiss(self, line: Connection, reason: str) -> None:
        """Close a line, telling both operators why."""
        if line.is_open:
            self.say(f"Refused {self.names[line.site]}: {reason}.")
            self.heard_at[line.site] = -float("inf")  # nobody need wait out its timeout
            self._close(line, frame(FrameKind.REFUSED, reason.encode()))

    def close(self, *, done: bool) -> None:
        """Unless the work is `done`, the sites keep dialling until the coordinator is back."""
        for line in list(self.lines.values()):
            self._close(line, frame(FrameKind.DONE) if done else None)
        self._server.stop(grace=2).wait()

    def _listen(self, address: str) -> tuple[grpc.Server, str]:
        host, port = checked_address(address)
        authority, key, certificate = self._bundle.pems()
        credentials = grpc.ssl_server_credentials([(key, certificate)], authority, True)
        handlers = {frames.METHOD: grpc.stream_stream_rpc_method_handler(self._talk)}
        streams = 2 * len(self.names) + SPARE_STREAMS
        server = grpc.server(
            ThreadPoolExecutor(streams, "unskew-line"),
            [grpc.method_handlers_generic_handler(frames.SERVICE, handlers)],
            options=OPTIONS,
            maximum_concurrent_rpcs=streams,
        )
        try:
            port = server.add_secure_port(f"{host}:{port}", credentials)
        except RuntimeError:
            raise InputError(
                f"Cannot listen on {host}:{port}: the port is taken, or the address is not this "
                "machine's. Change --listen."
            ) from None
        server.start()
        return server, f"{host}:{port}"

    def _talk(self, incoming: Iterator[bytes], context: Any) -> Iterator[bytes]:
        certificate = x509.load_pem_x509_certificate(context.auth_context()["x509_pem_cert"][0])
        line = self._admit(certificate, dict(context.invocation_metadata()))
        if isinstance(line, str):
            self.say(f"Refused {printable(name_of(certificate))}: {line}.")
            yield frame(FrameKind.REFUSED, line.encode())
            return
        threading.Thread(target=self._read, args=(line, incoming), daemon=True).start()
        context.send_initial_metadata(((frames.TIMEOUT_KEY, str(self.timeout)),))
        yield from line.outbox

    def _admit(self, certificate: x509.Certificate, metadata: dict[str, str]) -> Connection | str:
        """A new line, or the reason why not."""
        name, version = name_of(certificate), printable(metadata.get("unskew-version", "?"), 20)
        if problem := self._objection(certificate):
            return problem
        if version != VERSION:
            return f"it runs unskew {version} and the coordinator {VERSION}. Install the same"
        if name not in self.names:
            return "it is not among this study's sites. Add it to the coordinator's --sites"
        line = Connection(self.names.index(name), metadata.get("unskew-identity", ""), certificate)
        with self._lock:
            earlier = self.lines.get(line.site)
            lately = time.monotonic() - self.heard_at[line.site] < 30 * frames.BEAT_SECONDS
            if earlier and earlier.identity != line.identity and lately:
                return "a site of that name has joined already. Give each its own certificate"
            self.lines[line.site], self.heard_at[line.site] = line, time.monotonic()
        if earlier:  # the site came back before its old connection was found dead
            self._close(earlier, frame(FrameKind.REFUSED, b"another process joined with its state"))
        self.say(f"{name} joined ({len(self.lines)} of {len(self.names)}).")
        self.events.put(None)
        return line

    def _objection(self, certificate: x509.Certificate) -> str | None:
        with suppress(InputError, OSError):  # while the file is being replaced, the last one holds
            self._revoked = Roster.read(self._bundle.folder).revoked
        if serial_of(certificate) in self._revoked:
            return "its certificate is revoked"
        problem = objection(certificate, self._bundle.authority)
        return problem and f"its certificate {problem}"

    def _read(self, line: Connection, incoming: Iterator[bytes]) -> None:
        assembly, checked_at = Assembly(), time.monotonic()
        try:
            for raw in incoming:
                if not line.is_open:
                    return
                self.heard_at[line.site] = now = time.monotonic()
                if now - checked_at > RECHECK_SECONDS:
                    checked_at = now
                    if problem := self._objection(line.certificate):
                        self.dismiss(line, problem)
                        return
                kind, call, body = frames.parse(raw)
                if kind in (FrameKind.CHUNK, FrameKind.LAST_CHUNK):
                    message = assembly.add(kind, body, self.limit)
                    if message is not None and call == line.awaited:
                        self.events.put(Incoming(line, call, message))
        except BadFrame as error:
            self.dismiss(line, f"it sent {error}")
        except grpc.RpcError:
            pass  # the connection broke
        finally:
            if line.is_open:
                self.say(f"Lost the connection to {self.names[line.site]}.")
                self._close(line, None)

    def _close(self, line: Connection, last: bytes | None) -> None:
        with self._lock:
            line.is_open = False
            if self.lines.get(line.site) is line:
                del self.lines[line.site]
        line.outbox.close(last)
        self.events.put(None)
