"""A site's state in one run, as numbered files. A number is on disk before anyone learns of it."""

from pathlib import Path

import torch

from unskew.core.codec import decode, encode
from unskew.core.errors import Refusal
from unskew.core.files import write_atomic
from unskew.core.tree import Tree, record
from unskew.core.weights import Weights

FORMAT = 1
SUFFIX = ".state"


@record(tag="engines.SiteState")
class SiteState:
    state: dict[str, Tree] | None = None
    model: Weights | None = None
    format: int = FORMAT


class Versions:
    """Version 0 is the empty state."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._folder = folder
        self._device = device
        self._floor = 0
        self._latest: tuple[int, bytes] = 0, encode(SiteState())

    def load(self, version: int) -> SiteState:
        path = self._folder / f"{version}{SUFFIX}"
        if version and not path.exists():
            raise Refusal(
                "Its state for this run is missing. Join with the same --state folder as before."
            )
        self._latest = version, path.read_bytes() if version else encode(SiteState())
        saved: SiteState = decode(self._latest[1], self._device)
        if saved.format > FORMAT:
            raise Refusal("Its state was saved by a later version. Upgrade unskew there.")
        return saved

    def save(self, state: SiteState, even_if_unchanged: bool = False) -> int:
        """Its number: the next one, unless it equals the state last loaded or saved."""
        version, before = self._latest
        if (blob := encode(state)) != before or even_if_unchanged:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomic(self._folder / f"{version + 1}{SUFFIX}", blob)
            self._latest = version + 1, blob
        return self._latest[0]

    def forget_before(self, floor: int) -> None:
        if floor > self._floor:
            self._floor = floor
            for path in self._folder.glob(f"*{SUFFIX}"):
                if int(path.stem) < floor:
                    path.unlink()
