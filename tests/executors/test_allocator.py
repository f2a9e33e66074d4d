"""Training keeps freed memory for reuse, but not without limit."""

import ctypes
import platform
import threading

import psutil
import pytest
import torch

from tests.processes import until
from unskew.executors import allocator

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="mallopt is glibc's")

SPARE = 64 * 2**20


def resident():
    return psutil.Process().memory_info().rss


def filled(size):
    return torch.ones(size, dtype=torch.uint8)


@pytest.fixture
def limit(monkeypatch):
    """A limit of SPARE bytes that is enforced only when the test asks."""
    monkeypatch.delenv("UNSKEW_MALLOPT", raising=False)
    monkeypatch.setattr(allocator, "CHECK_SECONDS", 3600)
    monkeypatch.setattr(allocator, "SPARE_SHARE", 0)
    monkeypatch.setattr(allocator, "LEAST_SPARE_BYTES", SPARE)
    libc = ctypes.CDLL(None)
    libc.malloc_trim(0)
    with allocator.freed_memory_kept():
        yield allocator.FreedMemoryLimit(libc)


def test_freed_memory_beyond_the_limit_is_handed_back(limit):
    before = resident()
    filled(4 * SPARE)
    assert resident() > before + 3 * SPARE
    limit.enforce()
    assert resident() < before + SPARE


def test_memory_that_was_seen_in_use_is_kept_for_the_next_step(limit):
    before = resident()
    tensor = filled(4 * SPARE)
    limit.enforce()
    del tensor
    limit.enforce()
    assert resident() > before + 3 * SPARE


def test_the_limit_is_enforced_during_training_and_leaves_no_thread(monkeypatch):
    watchers = []
    monkeypatch.delenv("UNSKEW_MALLOPT", raising=False)
    monkeypatch.setattr(
        allocator.FreedMemoryLimit, "enforce", lambda _: watchers.append(threading.current_thread())
    )
    with allocator.freed_memory_kept():
        until(lambda: watchers)
    assert not watchers[0].is_alive()
