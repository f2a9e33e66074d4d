"""The answers that a resumed coordinator may ask for again. Each is on disk before it leaves.

If one site's part changed between two sums for the same ask, their difference would be its alone.
So an ask is worked out once, and a repeat gets the stored answer.
"""

from collections.abc import Callable
from pathlib import Path

from unskew.core.codec import decode, encode
from unskew.core.errors import Refusal
from unskew.core.files import check_format, read_json, write_atomic, write_json
from unskew.core.tree import record
from unskew.queries.training import TaskAnswer, TaskRequest

FORMAT = 1  # of the record of the last checkpoint
ANSWER_FORMAT = 2  # the digests of format 1 covered messages that are no longer sent
SUFFIX, SETTLED = ".answer", "settled.json"
NEW_RUN = "Start a new run, with another --out."


@record(tag="deployment.StoredAnswer")
class StoredAnswer:
    digest: bytes
    answer: TaskAnswer
    format: int = ANSWER_FORMAT


class StoredAnswers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._settled = -1, 0
        if (path := folder / SETTLED).exists():
            found = read_json(path, "record of the last checkpoint")
            check_format(found.get("format"), FORMAT, path)
            self._settled = found["round"], found["part"]

    def once(
        self, request: TaskRequest, digest: bytes, work_out: Callable[[], TaskAnswer]
    ) -> TaskAnswer:
        """`digest` covers all that the answer depends on."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._forget_before(request.settled)
        if (request.round, request.part) < self._settled:
            raise Refusal(f"It was asked again for a round from before a checkpoint. {NEW_RUN}")
        path = self._folder / f"{request.round}_{request.part}_{request.ordinal}{SUFFIX}"
        if not path.exists():
            answer = work_out()
            write_atomic(path, encode(StoredAnswer(digest, answer)))
            return answer
        stored: StoredAnswer = decode(path.read_bytes())
        check_format(stored.format, ANSWER_FORMAT, path)
        if stored.format == ANSWER_FORMAT and stored.digest != digest:
            raise Refusal(f"It has answered this step with another model or options. {NEW_RUN}")
        return stored.answer

    def _forget_before(self, settled: tuple[int, int]) -> None:
        if settled > self._settled:
            self._settled = settled
            place = {"round": settled[0], "part": settled[1]}
            write_json(self._folder / SETTLED, {"format": FORMAT, **place})
            for path in self._folder.glob(f"*{SUFFIX}"):
                if tuple(map(int, path.stem.split("_"))) < settled:
                    path.unlink()
