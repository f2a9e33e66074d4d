"""What is known of a data set, and the way from its name to its rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from unskew.data.dataset import Dataset
from unskew.data.readers.downloads import PublishedFile, fetch
from unskew.data.readers.known import cache


@dataclass(frozen=True)
class KnownTable:
    """Data frames with named columns, to be read like a user's own."""

    sites: dict[str, Any]  # with one entry, the key is only the table's name
    test: Any
    label: str
    site: str | None = None
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()


@dataclass(frozen=True)
class KnownDataset:
    name: str
    about: str
    credit: str
    read: Callable[..., Dataset | KnownTable]  # takes the path of each of `files`
    files: tuple[PublishedFile, ...] = ()
    folder: str = ""  # in the data folder, if not the name
    elsewhere: tuple[Path, ...] = ()  # where other tools keep the files, from the data folder
    augmentation: str = ""  # every set of images has some, and no other
    cached: bool = True

    def load(self, data_dir: Path) -> Dataset | KnownTable:
        folder = data_dir / (self.folder or self.name)
        if folder.is_file():  # DH-Benchmark keeps its covtype, a9a and rcv1 under these names
            folder = folder.with_name(f"{folder.name}-files")
        stored = folder / f"{self.name}.cache.safetensors"
        data: Dataset | KnownTable | None = cache.read(stored) if self.cached else None
        if data is None:
            places = [data_dir, *(data_dir / place for place in self.elsewhere)]
            paths = fetch(self.files, folder, places)
            with Console(stderr=True).status(f"Reading {self.name}"):  # on terminals only
                data = self.read(*paths)
            if self.cached and isinstance(data, Dataset):
                cache.write(stored, data, paths)
        if isinstance(data, KnownTable):
            return data
        return replace(data, name=self.name, augmentation=self.augmentation)
