"""Keyed trees that live in memory, spill to disk past a budget, and commit all or nothing."""

import sqlite3
import zlib
from collections import OrderedDict
from collections.abc import Iterator, MutableMapping
from pathlib import Path

import torch

from unskew.core.codec import decode, encode
from unskew.core.tree import Tree, map_tensors, payload_bytes

MEMORY_BUDGET = 256 * 2**20
PART_BYTES = 64 * 2**20  # SQLite limits the size of one value


class Store(MutableMapping[str, Tree]):
    """Spilled values sit in an open SQLite transaction, so a crash returns to the last commit.

    Without a path the file is temporary. Assign a value again after changing it.
    """

    def __init__(self, path: Path | None, device: torch.device, budget: int | None = None) -> None:
        self._budget = MEMORY_BUDGET if budget is None else budget
        self._path = path
        self._device = device
        self._database: sqlite3.Connection | None = None
        self._cached: OrderedDict[str, tuple[Tree, int]] = OrderedDict()
        self._cached_bytes = 0
        self._unwritten: set[str] = set()
        self._keys: set[str] = set()
        self._changed: set[str] = set()
        if path is not None and path.exists():
            self._check_whole(path)
            self._keys = {key for (key,) in self._sql("SELECT DISTINCT key FROM parts")}

    def __getitem__(self, key: str) -> Tree:
        if key in self._cached:
            return self._cached[key][0]
        if key not in self._keys:
            raise KeyError(key)
        parts = self._sql("SELECT bytes FROM parts WHERE key = ? ORDER BY part", key)
        return decode(b"".join(part for (part,) in parts), self._device)

    def __setitem__(self, key: str, value: Tree) -> None:
        size = payload_bytes(value)
        self._uncache(key)
        self._cached[key] = (map_tensors(_compact, value), size)
        self._cached_bytes += size
        self._keys.add(key)
        self._unwritten.add(key)
        self._changed.add(key)
        while self._cached_bytes > self._budget:
            oldest = next(iter(self._cached))
            self._write(oldest)
            self._uncache(oldest)

    def __delitem__(self, key: str) -> None:
        self._keys.remove(key)
        self._uncache(key)
        self._unwritten.discard(key)
        self._changed.add(key)
        self._sql("DELETE FROM checksums WHERE key = ?", key)
        self._sql("DELETE FROM parts WHERE key = ?", key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._keys))

    def __len__(self) -> int:
        return len(self._keys)

    def take_changed_keys(self) -> set[str]:
        """Return the keys that were set or deleted since the last call, or since it was opened."""
        changed, self._changed = self._changed, set()
        return changed

    def commit(self) -> None:
        """Make every value durable, writing only those that changed."""
        for key in sorted(self._unwritten):
            self._write(key)
        if self._database is not None:
            self._database.commit()

    def close(self) -> None:
        """Drop whatever was not committed."""
        if self._database is not None:
            self._database.close()
            self._database = None

    __del__ = close

    def _uncache(self, key: str) -> None:
        self._cached_bytes -= self._cached.pop(key, (None, 0))[1]

    def _write(self, key: str) -> None:
        if key not in self._unwritten:
            return
        blob = memoryview(encode(self._cached[key][0]))
        self._sql("DELETE FROM parts WHERE key = ?", key)
        for part, start in enumerate(range(0, len(blob), PART_BYTES)):
            self._sql("INSERT INTO parts VALUES (?, ?, ?)", key, part, blob[start:][:PART_BYTES])
        if self._path is not None:
            self._sql("REPLACE INTO checksums VALUES (?, ?)", key, zlib.crc32(blob))
        self._unwritten.remove(key)

    def _check_whole(self, path: Path) -> None:
        """SQLite reads zeros where its last page is cut short, and checks no value's content."""
        (page_size,) = self._sql("PRAGMA page_size").fetchone()
        if path.stat().st_size % page_size:
            raise sqlite3.DatabaseError("its file is cut short")
        for key, expected in self._sql("SELECT key, crc FROM checksums").fetchall():
            crc = 0
            for (part,) in self._sql("SELECT bytes FROM parts WHERE key = ? ORDER BY part", key):
                crc = zlib.crc32(part, crc)
            if crc != expected:
                raise sqlite3.DatabaseError("a checksum is wrong")

    def _sql(self, statement: str, *values: object) -> sqlite3.Cursor:
        if self._database is None:
            self._database = sqlite3.connect(self._path or "", check_same_thread=False)
            self._database.executescript(
                "PRAGMA page_size = 32768;"
                "PRAGMA secure_delete = OFF;"
                "CREATE TABLE IF NOT EXISTS parts"
                " (key TEXT, part INTEGER, bytes BLOB, PRIMARY KEY (key, part));"
                "CREATE TABLE IF NOT EXISTS checksums (key TEXT PRIMARY KEY, crc INTEGER);"
            )
        return self._database.execute(statement, values)


class Shelf(MutableMapping[int, Tree]):
    """One value for each site, under a prefix of a store."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._prefix = f"{name}/"

    def __getitem__(self, site: int) -> Tree:
        return self._store[f"{self._prefix}{site}"]

    def __setitem__(self, site: int, value: Tree) -> None:
        self._store[f"{self._prefix}{site}"] = value

    def __delitem__(self, site: int) -> None:
        del self._store[f"{self._prefix}{site}"]

    def __contains__(self, site: object) -> bool:
        return f"{self._prefix}{site}" in self._store

    def __iter__(self) -> Iterator[int]:
        mine = (key for key in self._store if key.startswith(self._prefix))
        return iter(sorted(int(key.removeprefix(self._prefix)) for key in mine))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """A view of a stack of clients would keep the whole stack alive."""
    return tensor.clone() if tensor.untyped_storage().nbytes() > tensor.nbytes else tensor
