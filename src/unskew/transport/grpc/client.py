"""A site's end: it only ever dials out, and dials again whenever the line breaks."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import grpc

from unskew.certificates.bundle import Bundle, objection
from unskew.core.errors import InputError, printable
from unskew.core.version import VERSION
from unskew.transport.base import BadFrame
from unskew.transport.grpc import frames
from unskew.transport.grpc.addresses import checked_address
from unskew.transport.grpc.frames import Assembly, FrameKind, Outbox
from unskew.transport.grpc.proxy import proxy_for

FIRST_WAIT, LONGEST_WAIT = 0.1, 2.0
SILENCE_SECONDS = 60.0  # after which a connection counts as dead, unless --timeout is longer
OPTIONS = (
    *frames.GRPC_OPTIONS,
    ("grpc.use_local_subchannel_pool", 1),  # else a new channel inherits the last one's back-off
)


@dataclass(frozen=True)
class Received:
    call: int
    message: bytes
    outbox: Outbox  # of the connection that it came on

    def answer(self, message: bytes) -> None:
        self.outbox.send(self.call, message)


class Done(Exception):
    """The coordinator has finished its work."""


class GrpcClient:
    """Runs beside the site's own work, so that the line holds however long a step takes."""

    def __init__(
        self, bundle: Bundle, address: str, identity: str, limit: int, say: Callable[[str], None]
    ) -> None:
        host, port = checked_address(address)
        self._address = f"{host}:{port}"
        proxy = proxy_for(host, port, say)
        route = ("grpc.http_proxy", proxy.url) if proxy else ("grpc.enable_http_proxy", 0)
        self._options = (*OPTIONS, route)
        self._through = f" through the proxy {proxy.address}" if proxy else ""
        self._bundle = bundle
        self._metadata = (("unskew-version", VERSION), ("unskew-identity", identity))
        self._limit = limit
        self._say = say
        self._inbox: SimpleQueue[Received | Exception] = SimpleQueue()
        self._closed = threading.Event()
        self._outbox = Outbox()
        self._stream: Any = None
        self._heard_at = time.monotonic()
        self._silence_seconds = SILENCE_SECONDS
        self._complaint = ""
        self._thread = threading.Thread(target=self._keep_dialling, daemon=True)
        self._thread.start()
        threading.Thread(target=self._watch, daemon=True).start()

    def receive(self) -> Received:
        """The next message. It raises `Done`, or an `InputError` if the site was refused."""
        item = self._inbox.get()
        if isinstance(item, Exception):
            raise item
        return item

    def close(self) -> None:
        """Hang up, once what was queued is sent."""
        self._closed.set()
        self._outbox.close()
        self._thread.join(timeout=2)
        if self._stream is not None:
            self._stream.cancel()

    def _keep_dialling(self) -> None:
        wait = FIRST_WAIT
        try:
            while not self._closed.is_set():
                wait = FIRST_WAIT if self._talk() else min(2 * wait, LONGEST_WAIT)
                self._closed.wait(wait)
        except Exception as error:
            self._inbox.put(error)

    def _talk(self) -> bool:
        """One connection, to its end. Whether the coordinator was reached."""
        if problem := objection(self._bundle.certificate, self._bundle.authority):
            raise InputError(f"This site's certificate {problem}. Ask for it to be renewed.")
        credentials = grpc.ssl_channel_credentials(*self._bundle.pems())
        outbox = self._outbox = Outbox()
        assembly, reached = Assembly(), False
        with grpc.secure_channel(self._address, credentials, self._options) as channel:
            talk = channel.stream_stream(f"/{frames.SERVICE}/{frames.METHOD}")
            self._heard_at, self._silence_seconds = time.monotonic(), SILENCE_SECONDS
            self._stream = talk(iter(outbox), metadata=self._metadata)
            try:
                for raw in self._stream:
                    self._heard_at = time.monotonic()
                    self._take(raw, assembly, outbox)
                    if not reached:
                        reached, self._complaint = True, ""
                        self._silence_seconds = max(SILENCE_SECONDS, self._study_timeout())
                        self._say(f"Joined {self._address} as {self._bundle.name}.")
            except BadFrame as error:
                raise InputError(f"The coordinator sent {error}.") from None
            except grpc.RpcError as error:
                if not reached:
                    self._explain(error.details() or "")
            finally:
                outbox.close()
        if reached and not self._closed.is_set():
            self._say("Lost the coordinator. Dialling again.")
        return reached

    def _study_timeout(self) -> float:
        try:
            return float(dict(self._stream.initial_metadata()).get(frames.TIMEOUT_KEY, 0))
        except ValueError:
            raise BadFrame("a malformed timeout") from None

    def _take(self, raw: bytes, assembly: Assembly, outbox: Outbox) -> None:
        kind, call, body = frames.parse(raw)
        if kind is FrameKind.DONE:
            raise Done
        if kind is FrameKind.REFUSED:
            reason = printable(bytes(body).decode(errors="replace"))
            raise InputError(f"The coordinator refused this site: {reason}.")
        if (
            kind is not FrameKind.BEAT
            and (message := assembly.add(kind, body, self._limit)) is not None
        ):
            self._inbox.put(Received(call, message, outbox))

    def _explain(self, details: str) -> None:
        if "CERTIFICATE_VERIFY_FAILED" in details:
            raise InputError(
                f"The certificate of {self._address} has expired or is not from this site's "
                "authority. Check the address, and that both bundles come from one `unskew certs`."
            )
        if "Hostname Verification" in details or "is not in peer certificate" in details:
            raise InputError(
                f"The coordinator's certificate does not name {self._address.rpartition(':')[0]}. "
                "Dial the name that `unskew certs --host` was given, or have this one added."
            )
        why = (
            ""
            if "refused" in details or "reset" in details
            else f" ({printable(details.rpartition('error: ')[2])})"
        )
        complaint = f"Waiting for the coordinator at {self._address}{self._through}{why}."
        if complaint != self._complaint:
            self._complaint = complaint
            self._say(complaint)

    def _watch(self) -> None:
        while not self._closed.wait(frames.BEAT_SECONDS):
            silence = time.monotonic() - self._heard_at
            if self._stream is not None and silence > self._silence_seconds:
                self._stream.cancel()
