"""What every worker needs once: the data, and the user's own code. Late workers get it too."""

import getpass
import secrets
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
from distributed.protocol import pickle as dask_traffic
from filelock import BaseFileLock, FileLock, Timeout

from unskew.core import plugins, tree
from unskew.core.errors import InputError
from unskew.core.stopping import StopRequest
from unskew.core.version import VERSION
from unskew.engines.hardware import pick_device

_ONE_AT_A_TIME = threading.Lock()  # training sets process-wide generators and thread counts


class Cargo(WorkerPlugin):
    """At a worker, `build(device, stop)` makes the thing that its tasks are run on."""

    def __init__(self, build: Callable[[torch.device, StopRequest], Any], device: str) -> None:
        self.name = f"unskew-{secrets.token_hex(8)}"
        self._version = VERSION
        self._device = device
        self._code = plugins.sources()
        own_records = [kind for kind in tree.FIELDS if kind.__module__ == "__main__"]
        # Packed apart, because it can be unpacked only after the user's files have run.
        self._load = pack((build, own_records))
        self._built: Any = None
        self._stop = StopRequest()

    def teardown(self, worker: Any) -> None:
        self._stop.make()

    def unloaded(self) -> Any:
        if self._version != VERSION:
            raise InputError(f"A worker runs unskew {VERSION}. Install {self._version} there.")
        if self._built is None:
            plugins.adopt(self._code)
            build, records = dask_traffic.loads(self._load)
            for kind in records:
                tree.register(kind)
            self._built, self._load = build(own_device(self._device), self._stop), b""
        return self._built


@contextmanager
def shipped(client: Client, cargo: Cargo) -> Iterator[str]:
    client.register_plugin(cargo)
    try:
        yield cargo.name
    finally:
        with suppress(Exception):  # a worker that is dying must not hide the run's result
            client.unregister_worker_plugin(cargo.name)


def on_cargo(name: str, method: str, packed: bytes, *others: Any) -> Any:
    """Runs at a worker: a method of what the cargo built."""
    with _ONE_AT_A_TIME:
        built = get_worker().plugins[name].unloaded()  # type: ignore[attr-defined]
        return getattr(built, method)(dask_traffic.loads(packed), *others)


def pack(value: Any) -> bytes:
    try:
        return dask_traffic.dumps(value)
    except Exception as error:
        raise InputError(
            f"The model or method cannot be sent to the workers ({plugins.explain(error)}). "
            "Define it in a file, and name it as FILE.py:NAME."
        ) from error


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
