"""The sites' answers during set-up, kept so that a restarted coordinator need not wait for all."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from unskew.core.codec import CodecError, decode, encode
from unskew.core.files import write_atomic
from unskew.core.tree import Tree
from unskew.deployment.coordinator.link import Link
from unskew.queries.base import Answers, Ask
from unskew.runs.files import folders
from unskew.runs.files.names import SUMMARY


class SetupAnswers:
    """They stand in only for sites that are silent. Without a `path` none is kept."""

    def __init__(self, link: Link, path: Path | None = None) -> None:
        self._link, self._path = link, path
        self._known: dict[str, dict[int, Any]] = {}
        if path is not None and path.exists():
            try:
                self._known = decode(path.read_bytes())
            except CodecError:
                link.transport.say(f"{path} cannot be read, so every site must join to go on.")

    def ask(self, asks: Mapping[int, Ask], topic: Tree, needed: int | None) -> Answers:
        """Get every site's answer. If all have answered on `topic` before, `needed` of them suffice."""
        key = hashlib.sha256(encode((list(self._link.transport.names), topic))).hexdigest()
        earlier = self._known.get(key, {})
        fresh = self._link.ask(asks, needed=needed if earlier else None)
        self._known[key] = {**earlier, **fresh.clear}
        if self._path is not None:
            with folders.writing(self._path.parent):
                write_atomic(self._path, encode(self._known))
        return Answers(fresh.names, self._known[key])


@contextmanager
def kept_answers(link: Link, out: Path) -> Iterator[SetupAnswers]:
    """They stay in `out` while there is a study to resume, or a site that it ended without."""
    path, is_new, complete = out / folders.SITE_ANSWERS, not out.exists(), False
    try:
        yield SetupAnswers(link, path)
        complete = not link.transport.misses_a_site
    finally:
        if complete or not (out / SUMMARY).exists():
            with suppress(OSError):
                path.unlink(missing_ok=True)
                if is_new:
                    out.rmdir()  # which only an empty folder allows
