"""Real `unskew` processes on loopback, forked from one that has imported everything already."""

import multiprocessing
import os
import socket
import sys
import time
from contextlib import suppress
from itertools import count
from types import ModuleType

import numpy as np

from tests import nets
from tests.helpers import clients
from unskew.certificates.changes import CertificateChanges, certify
from unskew.runs.files.metrics import rounds_logged

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "unskew.cli.main",
        "unskew.deployment.site_process.join",
        "unskew.api.serve",
        "unskew.api.public",
        "unskew.report.figures",
        "sklearn.datasets",
        "scipy.stats",
    ]
)
NETS = ["batch_norm_net", "batch_norm_doubles", "layer_norm_doubles"]
# For tests whose sites are too small for the rules, or must match a simulation exactly.
NO_RULES = "--min-cell", 0, "--min-update", 0
UNPROTECTED = {"min_cell": 0, "secure_aggregation": False}
PATIENCE_SECONDS = 240
PORTS = count(10_000 + os.getpid() % 200 * 100)


def net(name):
    return f"{nets.__file__}:{name}"


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def free_port():
    """Below the range that the system hands out, and apart from other test processes' ports."""
    while True:
        port = next(PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def _main(words, log):
    from unskew.cli.main import main

    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    sys.argv = ["unskew", *words]
    main()


def run_python(code, folder):
    os.chdir(folder)
    sys.modules["__main__"] = main = ModuleType("__main__")
    exec(code, vars(main))


class Command:
    def __init__(self, words, log):
        self.words, self._log = list(map(str, words)), log
        log.touch()
        self.start()

    def start(self):
        self.process = FORKS.Process(target=_main, args=(self.words, str(self._log)))
        self.process.start()

    def kill(self):
        self.process.kill()
        self.process.join()

    def status(self):
        self.process.join(PATIENCE_SECONDS)
        return self.process.exitcode

    @property
    def said(self):
        return self._log.read_text()

    def wait_for(self, text):
        until(lambda: text in self.said or not self.process.is_alive())
        assert text in self.said


class Network:
    """Certificates, a file for each site, a free port, and the processes that were started.

    Every site joins with the options in `terms`.
    """

    def __init__(self, folder, sizes, names="abc", terms=()):
        self.terms = terms
        self.folder, self.names, self.certs = folder, list(names), folder / "certs"
        certify(CertificateChanges(self.names, [], [], [], []), self.certs, 365)
        data = clients(sizes) if sizes else {}
        for number, name in enumerate(self.names if sizes else []):
            own = data["client"] == number
            np.savez(folder / f"{name}.npz", x=data["x"][own], y=data["y"][own])
        self.files = [str(folder / f"{name}.npz") for name in self.names]
        self.address = f"127.0.0.1:{free_port()}"
        self.place = {"listen": self.address, "certs": str(self.certs / "server")}
        self._commands, self._numbers = [], count()

    def start(self, *words):
        self._commands.append(Command(words, self.folder / f"{next(self._numbers)}.log"))
        return self._commands[-1]

    def join(self, name, *more, certs=None, state=None, data=None, models=NETS):
        return self.start(
            *("join", self.address, "--yes", "--certs", certs or self.certs / name, "--workers", 1),
            *("--state", self.folder / (state or f"{name}-state"), "--device", "cpu"),
            *("--data", data or self.folder / f"{name}.npz", *self.terms, *more),
            *(word for model in models for word in ("--model", net(model))),
        )

    def serve(self, *more, out="out"):
        place = ("--listen", self.address, "--certs", self.certs / "server")
        return self.start("serve", *place, "--out", self.folder / out, *more)

    def rounds(self, out="out"):
        return rounds_logged(self.folder / out)

    def close(self):
        for command in self._commands:
            command.kill()
