"""Having glibc's allocator reuse freed memory during training, up to a limit.

By default it hands a large tensor's pages back to the system at every step, only to fault them in
again, which can take a third of a ResNet's time.
"""

import ctypes
import mmap
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# glibc's mallopt: (setting, value while training, value afterwards). The values afterwards are
# those that its own adaptive thresholds end at in a process that has handled large tensors.
MALLOC_SETTINGS = (
    (-1, -1, 64 * 2**20),  # M_TRIM_THRESHOLD, where -1 is none
    (-2, 64 * 2**20, 128 * 2**10),  # M_TOP_PAD
    (-3, 32 * 2**20, 32 * 2**20),  # M_MMAP_THRESHOLD, at its maximum
    (-4, 0, 2**16),  # M_MMAP_MAX, so that larger tensors come from the heap too
)
SPARE_SHARE = 0.5  # the freed memory that may be kept, as a share of the most that was in use
LEAST_SPARE_BYTES = 2**30
CHECK_SECONDS = 0.25


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """Keep freed memory for reuse, unless UNSKEW_MALLOPT is 0.

    The allocator's earlier settings cannot be read, so it gets its usual ones afterwards.
    """
    if platform.libc_ver()[0] != "glibc" or os.environ.get("UNSKEW_MALLOPT") == "0":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting, value, _ in MALLOC_SETTINGS:
        libc.mallopt(setting, value)
    limit, ended = FreedMemoryLimit(libc), threading.Event()

    def watch() -> None:
        while not ended.wait(CHECK_SECONDS):
            limit.enforce()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
        for setting, _, value in MALLOC_SETTINGS:
            libc.mallopt(setting, value)
        libc.malloc_trim(0)


class FreedMemoryLimit:
    """Hands freed memory back when the process holds far more than it has ever had in use.

    Small allocations split the gaps that large tensors leave, so a heap that keeps all of them
    grows to several times what a step needs.
    """

    def __init__(self, libc: ctypes.CDLL) -> None:
        self._libc = libc
        self._most_in_use = resident_bytes()

    def enforce(self) -> None:
        spare = max(SPARE_SHARE * self._most_in_use, LEAST_SPARE_BYTES)
        if resident_bytes() > self._most_in_use + spare:
            self._libc.malloc_trim(0)  # what stays resident after this is in use
            self._most_in_use = max(self._most_in_use, resident_bytes())


def resident_bytes() -> int:
    """Return how much of this process is in physical memory."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
