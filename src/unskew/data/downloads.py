"""Finding a publisher's file on disk, or downloading it, by checksum."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pooch

from unskew.core.errors import InputError


@dataclass(frozen=True)
class Published:
    """A file at `url`. The first MD5 is the publisher's; the others are faithful repackings."""

    url: str
    md5: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def is_at(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
        return digest.hexdigest() in self.md5


def default_data_dir() -> Path:
    return Path(pooch.os_cache("unskew"))


def fetch(file: Published, folder: Path, elsewhere: Sequence[Path] = ()) -> Path:
    """The path of `file`: in `folder`, in one of `elsewhere`, or downloaded into `folder`."""
    for place in (folder, *elsewhere):
        if file.is_at(place / file.name):
            return place / file.name
    target = folder / file.name
    if target.exists():
        raise InputError(
            f"{target} does not have the published checksum. Delete it to download it again, or "
            f"replace it with {file.url}"
        )
    print(f"Downloading {file.url}", file=sys.stderr)
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(file.url, f"md5:{file.md5[0]}", file.name, folder)
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
        raise InputError(
            f"Could not download {file.name} ({cause}). Fetch {file.url} yourself and put it in "
            f"{folder}, or name the folder that has it with --data-dir."
        ) from error
    return target
