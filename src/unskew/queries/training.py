"""The query that runs one of a method's tasks. All of it is data: a task is named, never sent."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

from torch import Tensor

from unskew.core.codec import encode
from unskew.core.tree import Tree, record
from unskew.privacy.cells import Figures, Public, Reply
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RunQuery
from unskew.training.joint import Spread

REPLY = Release("replies", "The method's replies", Reply, Any, summed=True)
TRAINING_LOSS = Release(
    "training loss",
    "The training loss, and the number of rows behind it",
    Figures,
    tuple[float, int],
    summed=True,
)
COUNTERS = Release(
    "counters",
    "Counts of its saved states, fits and gradients and, beside a masked update, of its people",
    Public,
    tuple[int, int, int],
)


def replies_of(sends: str) -> Release:
    """Word the release of a method's replies by what the method says that it `sends`."""
    return replace(REPLY, text=f"For the method: {sends}")


@record(tag="deployment.TaskAnswer")
class TaskAnswer:
    """What a task gave at a site. `people` are those that it trained on, if it did."""

    reply: Tree
    version: int
    fits: int
    gradient_samples: int
    loss_sum: float
    loss_rows: int
    people: int | None = None


@record
class BatchNormExchange:
    """One site's part in a BatchNorm exchange within a task, or the combination of all the parts."""

    part: Spread | Tensor


class TrainingSite(Protocol):
    """What this query needs of a site's run."""

    replies: Release
    allows_small_updates: bool

    def answer(self, request: "TaskRequest") -> TaskAnswer: ...


@record
class TaskRequest(RunQuery[Answers]):
    """Run `task` from the site's state of number `version`, as if nothing later had happened.

    That makes a request safe to repeat. States before `floor` will never be asked for again.
    """

    task: str
    arguments: list[Tree]
    round: int
    part: int
    fits: int
    version: int
    floor: int
    share: float | None = None  # its weight, if the reply is for the aggregator
    ordinal: int = 0  # of the ask in its segment
    settled: tuple[int, int] = (-1, 0)  # no round and part before this will be asked for again

    releases = REPLY, TRAINING_LOSS, COUNTERS

    def compute(self, site: TrainingSite) -> Computed:
        done = site.answer(self)
        people = None if site.allows_small_updates or self._is_empty(done) else done.people
        loss = float(done.loss_sum), done.loss_rows
        return {
            site.replies: Reply(done.reply, people),
            TRAINING_LOSS: Figures(loss, done.people or done.loss_rows, blank=(0.0, 0)),
            COUNTERS: Public((done.version, done.fits, done.gradient_samples)),
        }

    def check(self, released: Mapping[str, Tree]) -> None:
        if min(*released[COUNTERS.name], released.get(TRAINING_LOSS.name, (0, 0))[1]) < 0:
            raise ValueError("a negative count")

    @cached_property
    def common_part(self) -> bytes:
        use = "no reply" if self.share is None else "sum" if self.share == 1 else "mean"
        place = self.round, self.part, self.ordinal
        return hashlib.sha256(encode((self.task, self.arguments, place, use))).digest()

    def _is_empty(self, done: TaskAnswer) -> bool:
        return self.share is None and done.reply is None
