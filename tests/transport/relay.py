"""A slow link, or an HTTP proxy, between two of a test's own sockets on loopback."""

import socket
import threading
import time
from contextlib import suppress


class Relay:
    """Forwards every connection to `target`, at `bytes_per_second` in each direction.

    As a proxy it first takes a CONNECT request, and keeps it in `requests`. It still forwards to
    `target`, whatever the request names.
    """

    def __init__(self, target, bytes_per_second=float("inf"), *, is_proxy=False):
        self.connections, self.requests = 0, []
        self._port = int(target.rpartition(":")[2])
        self._rate, self._is_proxy = bytes_per_second, is_proxy
        self._dead_up_to = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def go_dead(self):
        """The connections so far lose all that they carry from now on, and nobody is told."""
        self._dead_up_to = self.connections

    def close(self):
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += [near, far]
                self.connections += 1
                if self._is_proxy:
                    self.requests.append(near.recv(4096).decode())
                    near.sendall(b"HTTP/1.0 200 Connection established\r\n\r\n")
                for ends in ((near, far), (far, near)):
                    arguments = (*ends, self.connections)
                    threading.Thread(target=self._carry, args=arguments, daemon=True).start()

    def _carry(self, source, sink, number):
        with suppress(OSError):
            while piece := source.recv(4096):
                time.sleep(len(piece) / self._rate)
                if number > self._dead_up_to:
                    sink.sendall(piece)
            if number > self._dead_up_to:
                sink.shutdown(socket.SHUT_WR)
