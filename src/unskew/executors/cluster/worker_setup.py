"""What every worker needs once: the data, and the user's own code. Late workers get it too."""

import getpass
import pkgutil
import secrets
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import torch
from distributed import Client, WorkerPlugin, get_worker
from filelock import BaseFileLock, FileLock, Timeout

from unskew.core.amounts import amount
from unskew.core.errors import InputError
from unskew.core.stop import StopRequest
from unskew.core.version import VERSION
from unskew.core.worker_payload import WorkerPayload, unpack
from unskew.executors.cluster.generators import give_dask_its_own_generator
from unskew.executors.hardware import pick_device

VERSION_NAME = "unskew.core.version:VERSION"
# Users' functions travel as bytecode, which another minor version of Python misreads or dies on.
PYTHON = sysconfig.get_python_version()
MOST_BYTES = 2**32 - 2**20  # msgpack's longest string, less room for the user's code
_ONE_AT_A_TIME = threading.Lock()  # training sets process-wide generators and thread counts


class WorkerSetup(WorkerPlugin):
    """At a worker, `build(device, stop)` makes the thing that its tasks are run on."""

    def __init__(self, build: Callable[[torch.device, StopRequest], Any], device: str) -> None:
        self.name = f"unskew-{secrets.token_hex(8)}"
        self._version, self._python = VERSION, PYTHON
        self._device = device
        self._payload: Any = WorkerPayload(build)
        if self._payload.nbytes > MOST_BYTES:
            raise InputError(
                f"The data and the model come to {amount(self._payload.nbytes, 'B')}, and Dask "
                "cannot send its workers 4 GiB. Use fewer rows, or --engine auto on one machine."
            )
        self._built: Any = None
        self._stop = StopRequest()

    def setup(self, worker: Any) -> None:
        give_dask_its_own_generator()

    def teardown(self, worker: Any) -> None:
        self._stop.make()

    def built(self) -> Any:
        if self._version != VERSION:
            raise InputError(f"A worker runs unskew {VERSION}. Install {self._version} there.")
        _check_python("A worker", PYTHON, self._python)
        if self._built is None:
            build, self._payload = self._payload.load(), None
            self._built = build(own_device(self._device), self._stop)
        return self._built


@contextmanager
def installed(client: Client, worker_setup: WorkerSetup) -> Iterator[str]:
    _check_installed(client)
    give_dask_its_own_generator()  # some scoring is done here
    client.register_plugin(worker_setup)
    try:
        yield worker_setup.name
    finally:
        with suppress(Exception):  # a worker that is dying must not hide the run's result
            client.unregister_worker_plugin(worker_setup.name)


def _check_installed(client: Client) -> None:
    """Refuse a cluster with another Python or unskew, asking with the standard library alone.

    The scheduler unpickles the tasks too, but not the users' functions in them.
    """
    for address, python in client.run(sysconfig.get_python_version, on_error="ignore").items():
        _check_python(f"The worker at {address}", python, PYTHON)
    question = pkgutil.resolve_name, VERSION_NAME
    try:
        found = {"The Dask scheduler": client.run_on_scheduler(*question)}
    except ImportError as error:
        found = {"The Dask scheduler": error}
    answers = client.run(*question, on_error="return")
    found |= {f"The worker at {address}": answer for address, answer in answers.items()}
    for place, answer in found.items():
        if isinstance(answer, ImportError):
            raise InputError(f"{place} cannot import unskew ({answer}). Install {VERSION} there.")
        if isinstance(answer, str) and answer != VERSION:
            raise InputError(f"{place} runs unskew {answer}. Install {VERSION} there.")


def _check_python(place: str, found: str, wanted: str) -> None:
    if found != wanted:
        raise InputError(
            f"{place} runs Python {found}, and the study was started with {wanted}. Start the "
            f"workers with Python {wanted}."
        )


def call_at_worker(name: str, method: str, packed: bytes, *others: Any) -> Any:
    """Runs at a worker: a method of what its `WorkerSetup` built."""
    with _ONE_AT_A_TIME:
        built = get_worker().plugins[name].built()  # type: ignore[attr-defined]
        return getattr(built, method)(unpack(packed), *others)


def own_device(wanted: str) -> torch.device:
    """The workers on one machine take its GPUs in turn."""
    kind = pick_device(wanted)
    if kind == "cuda":
        torch.cuda.set_device(_own_slot()[0] % torch.cuda.device_count())
    return torch.device(kind)


def claim_slot(folder: Path) -> tuple[int, BaseFileLock]:
    """The lowest number that no living process holds."""
    for slot in count():
        lock = FileLock(folder / f"unskew-{getpass.getuser()}-gpu-{slot}.lock", thread_local=False)
        with suppress(Timeout):
            lock.acquire(timeout=0)
            return slot, lock
    raise AssertionError


@cache
def _own_slot() -> tuple[int, BaseFileLock]:
    return claim_slot(Path(tempfile.gettempdir()))
