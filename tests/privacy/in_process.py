"""The real coordinator and site code in one thread, joined by calls in place of a network.

Every message is recorded, and a test can kill any party at any of them.
"""

from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from types import SimpleNamespace
from unittest.mock import patch

from tests.processes import Network
from unskew.api.serve import serve
from unskew.api.statistics import statistics
from unskew.certificates.bundle import Bundle
from unskew.core.codec import decode
from unskew.deployment.site_process.client import SiteClient
from unskew.deployment.site_process.desk import Desk
from unskew.deployment.site_process.premises import Premises
from unskew.deployment.site_process.state_folder import open_state_folder
from unskew.executors.hardware import threads_restored
from unskew.options.sites import JoinOptions
from unskew.transport.grpc.call import PLAN_CALL, SETUP_CALL
from unskew.transport.grpc.client import Received
from unskew.transport.grpc.server import Connection, Incoming

UNHEARD, UNANSWERED, ANSWERED = MOMENTS = "unheard", "unanswered", "answered"
HARDWARE = {"device": "cpu", "workers": 1}


class CoordinatorKilled(BaseException):
    pass


@dataclass
class Exchange:
    site: int
    request: object
    answer: object = None  # None if it never left the site
    raw: bytes = b""

    @property
    def query(self):
        return getattr(self.request, "query", None)


class Study:
    """`kill(exchange, moment)` may return "site" or "coordinator". `alter` may change a request."""

    def __init__(self, folder, sizes, names="abc", files=None, **demands):
        self.folder, self.names, self.demands = folder, list(names), demands
        self.network = Network(folder, sizes, names)
        self.files = [str(file) for file in files or self.network.files]
        self.kill = lambda exchange, moment: None
        self.sends_home = True  # at the end, upon which the sites delete their runs' state
        self.alter = lambda site, message: message
        self.log, self.said, self.kills = [], [], 0
        self.demands_of, self.said_at, self.shown_at = {}, defaultdict(list), defaultdict(list)
        self.sites, self._clients, self._open = {}, {}, {}

    def state(self, name):
        return self.folder / f"{name}-state"

    def sent(self, release, site=None):
        """Every value of a release that left in the clear."""
        answers = (entry.answer for entry in self.log if site in (None, entry.site))
        clear = (getattr(answer, "clear", {}) for answer in answers)
        return [parts[release.name] for parts in clear if release.name in parts]

    def released(self):
        """The names of all the releases that left in the clear."""
        return {name for entry in self.log for name in getattr(entry.answer, "clear", {})}

    def serve(self, out="out", **options):
        return self._to_the_end(serve, out, options)

    def statistics(self, out="statistics", **options):
        return self._to_the_end(statistics, out, options)

    def _to_the_end(self, command, out, options):
        """It starts the coordinator again whenever that is killed."""
        with self._patched():
            while True:
                try:
                    return command(
                        out=self.folder / out, quiet=True, **self.network.place, **options
                    )
                except CoordinatorKilled:
                    self.kills += 1

    @contextmanager
    def _patched(self):
        with (
            threads_restored(),
            patch("unskew.deployment.coordinator.connect.GrpcServer", self._listen),
            patch("unskew.api.launch.publish"),
            patch("unskew.api.launch.publish_briefly"),
        ):
            try:
                yield
            finally:
                for name in list(self._clients):
                    self._stop(name)

    def _listen(self, bundle, names, address, say):
        self._server = SimpleNamespace(names=names, say=self.said.append, address=address, limit=0)
        self._server.lines, self._server.events = {}, SimpleQueue()
        self._server.heard_at = [float("inf")] * len(names)
        self._server.close = self._send_home
        for site in range(len(names)):
            self._connect(site)
        return self._server

    def _send_home(self, done):
        for name in self._clients if done and self.sends_home else ():
            self.sites[name].finish()

    def _connect(self, site):
        line = self._server.lines[site] = Connection(site, "", None)
        line.outbox = SimpleNamespace(send=lambda *sent: self._deliver(line, *sent))
        self._server.events.put(None)

    def _client(self, name):
        if name not in self._clients:
            self._open[name] = ExitStack()
            state = self._open[name].enter_context(open_state_folder(self.state(name), name))
            data = {"data": [self.files[self.names.index(name)]], **HARDWARE}
            demands = self.demands | self.demands_of.get(name, {})
            options = JoinOptions.of(data | {"yes": "plan" not in demands} | demands)
            bundle = Bundle.read(self.network.certs / name, for_server=False)
            premises = Premises(bundle, state, options, partial(self._hear, name))
            premises.show = self.shown_at[name].append
            self.sites[name] = Desk(premises)
            self._clients[name] = SiteClient(self.sites[name])
        return self._clients[name]

    def _hear(self, name, text):
        self.said.append(text)
        self.said_at[name].append(text)

    def _stop(self, name):
        del self._clients[name]
        self.sites[name].close()
        self._open.pop(name).close()

    def _deliver(self, line, call, message):
        if self._server.lines[line.site] is not line:
            return
        client, answers = self._client(self._server.names[line.site]), []
        message = message if call == PLAN_CALL else self.alter(line.site, message)
        received = Received(call, message, SimpleNamespace(send=lambda _, m: answers.append(m)))
        if call in (SETUP_CALL, PLAN_CALL):
            client.handle(received, None)
            return
        self.log.append(exchange := Exchange(line.site, decode(message)))
        if self._dies(exchange, UNHEARD):
            return
        client.handle(received, None)
        if self._dies(exchange, UNANSWERED):
            return
        exchange.answer, exchange.raw = decode(answers[0]), answers[0]
        self._server.events.put(Incoming(line, call, answers[0]))
        self._dies(exchange, ANSWERED)

    def _dies(self, exchange, moment):
        victim = self.kill(exchange, moment)
        if victim == "coordinator":
            raise CoordinatorKilled
        if victim == "site":
            self.kills += 1
            self._stop(self._server.names[exchange.site])
            if moment == ANSWERED:  # the line is kept for its answer, but must be set up again
                line = self._server.lines[exchange.site]
                line.setup, line.has_proposal = None, False
            else:
                self._connect(exchange.site)
        return victim is not None
