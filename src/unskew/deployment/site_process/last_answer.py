"""A site's latest answer in a study by files, which outlives the process that worked it out."""

from pathlib import Path
from typing import Any

from unskew.core.codec import CodecError, decode, encode
from unskew.core.errors import InputError
from unskew.core.files import check_format, write_atomic
from unskew.core.tree import record

FORMAT = 1


@record(tag="deployment.LastAnswer")
class LastAnswer:
    """It is stored in one step, before it leaves, so that no crash can make a key mask twice.

    Attributes:
        request: The digest of the request, and of any run that it belongs to.
        in_run: Whether it belongs to one.
        message: What was sent.
        entry: Its line in the audit log.
        key: The site's private key for the next masked sum.
        runs: The runs that the site has begun.
        copy: The name of its readable copy, if the site answered by file.
    """

    request: bytes
    in_run: bool
    message: bytes
    entry: dict[str, Any]
    key: bytes | None
    runs: list[str]
    copy: str | None = None
    format: int = FORMAT

    def write(self, path: Path) -> None:
        write_atomic(path, encode(self))


def read_last_answer(path: Path) -> LastAnswer | None:
    if not path.exists():
        return None
    try:
        last: LastAnswer = decode(path.read_bytes())
    except CodecError:
        raise InputError(
            f"{path} is damaged. Delete it and run this again, which costs the study one exchange."
        ) from None
    check_format(last.format, FORMAT, path)
    return last
