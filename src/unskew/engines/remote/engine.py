"""The coordinator's engine. It holds no data and no site's state, only each state's number."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from unskew.core.codec import encode
from unskew.core.errors import Diverged, InputError, listed
from unskew.core.tree import Tree, payload_bytes, record
from unskew.core.weights import Weights
from unskew.data.federated import Part
from unskew.engines.base import BaseEngine, EngineState, Surroundings
from unskew.engines.hardware import set_threads, threads_restored
from unskew.engines.remote import checks
from unskew.engines.remote.link import Link
from unskew.engines.remote.messages import (
    Midway,
    ScoreAnswer,
    ScoreRequest,
    TaskAnswer,
    TaskRequest,
)
from unskew.engines.remote.scoring import check_scores, evaluation_of
from unskew.engines.replies import Replies
from unskew.federation.engine import Each
from unskew.federation.setting import Setting
from unskew.federation.site import POOL, Task
from unskew.training import joint
from unskew.training.scores import Evaluation
from unskew.wire.call import Call
from unskew.wire.frames import BadFrame

LEDGER = "ledger"


@record
class Ledger:
    """By site: its state's number and the requests it missed. Then the frames of all the asks."""

    versions: list[int]
    missed: list[int]
    frame_bytes: dict[str, int]


class RemoteEngine(BaseEngine):
    """With `min_sites`, a round goes on once so many of its sites have answered."""

    def __init__(
        self,
        setting: Setting,
        link: Link,
        tasks: Mapping[str, Task],
        min_sites: int | None,
        around: Surroundings,
        keep: Callable[[Ledger], None],
    ) -> None:
        super().__init__(setting, torch.device("cpu"), around)
        count = len(setting.names)
        self.link = link
        self.ledger = Ledger([0] * count, [0] * count, {"up": 0, "down": 0, "messages": 0})
        self._floors = [0] * count
        self._names = {task: name for name, task in tasks.items()}
        self._min_sites = min_sites
        self._keep = keep
        self._latest: Mapping[int, Tree] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        with threads_restored():
            set_threads(1)
            try:
                yield
            except (InputError, Diverged, OSError):
                raise
            except Exception as error:  # no annotation gives the shape of a plain tensor
                self._blame(self._latest, error)
                raise
            self._keep(self.ledger)

    def snapshot(self) -> EngineState:
        self.store[LEDGER] = self.ledger
        return super().snapshot()

    def restore(self, saved: EngineState) -> None:
        super().restore(saved)
        self.ledger = self.store[LEDGER]
        self.checkpointed()

    def checkpointed(self) -> None:
        self._floors = list(self.ledger.versions)

    def ask(
        self, task: Task, sites: Sequence[int], arguments: Sequence[Tree]
    ) -> Mapping[int, Tree]:
        name, call, down, layouts = self._name_of(task, sites), self.link.call(), {}, {}
        for site in sites:
            own = [a.value_for(site) if isinstance(a, Each) else a for a in arguments]
            down[site], layouts[site] = payload_bytes(own), checks.layouts_in(own)
            states = self.ledger.versions[site], self._floors[site]
            request = TaskRequest(name, own, self.round, self.part, self.fits[site], *states)
            call.send(site, encode(request))
        replies = Replies(self.device)
        take = partial(self._take, replies, checks.reply_hint(task), layouts)
        if getattr(task, "is_joint", False):
            answers = self._converse(call, sites, take)
        else:
            answers = self.link.gather(call, sites, TaskAnswer, take, self.needed)
        for site in sites:
            self._book(site, answers.get(site))
        self.count_trip(sum(down[site] for site in answers), replies.bytes)
        self.ledger.frame_bytes["up"] += call.bytes_up
        self.ledger.frame_bytes["down"] += call.bytes_down
        self.ledger.frame_bytes["messages"] += call.messages
        self._latest = replies
        return replies

    def evaluate(self, model: Weights | None, personal: bool, part: Part, full: bool) -> Evaluation:
        """Predictions stay at the sites, so there is no AUC for all of them together."""
        assert part != "train"
        requests = {
            site: ScoreRequest(model, personal, part, full, version)
            for site, version in enumerate(self.ledger.versions)
        }
        check = partial(check_scores, len(self.setting.classes))
        answers = self.link.ask(requests, ScoreAnswer, check, self.needed)
        if full and part == "test":
            self._note_absences([site for site in requests if site not in answers])
        return evaluation_of([answers.get(site) for site in requests])

    @property
    def needed(self) -> int | None:
        return self._min_sites if self.round >= 0 else None

    def _name_of(self, task: Task, sites: Sequence[int]) -> str:
        if POOL in sites:
            raise InputError("Real sites' rows cannot be pooled. Leave that method out.")
        if task not in self._names:
            raise InputError(
                f"Real sites cannot find the task {task.__qualname__}. Define it in the method's "
                "class and ask it of self, or at the top of the method's file."
            )
        return self._names[task]

    def _take(
        self, replies: Replies, hint: Any, layouts: Mapping[int, Any], site: int, answer: Any
    ) -> Any:
        """Check an answer and set its reply aside, where it may spill to disk."""
        if isinstance(answer, Midway):
            self._check_statistics(answer.part)
        elif not checks.conforms(answer.reply, hint):
            raise BadFrame("a reply of the wrong form")
        elif min(answer.gradient_samples, answer.loss_rows, answer.version) < 0:
            raise BadFrame("a negative count")
        checks.check_values(answer, self.setting.initial, layouts[site])
        if isinstance(answer, Midway):
            return answer
        replies.add(site, answer.reply)
        return TaskAnswer(**vars(answer) | {"reply": None})

    def _check_statistics(self, part: joint.Part) -> None:
        widths = {channels for channels, _ in self.setting.architecture.batch_norms}
        if isinstance(part, joint.Spread):
            fits = part.count > 0 and any(
                part.mean.shape == part.squares.shape == (n,) for n in widths
            )
        else:
            fits = any(part.shape == (2, n) for n in widths)
        if not fits:
            raise BadFrame("BatchNorm statistics of the wrong shape")

    def _converse(self, call: Call, sites: Sequence[int], take: Any) -> dict[int, TaskAnswer]:
        """Serve the BatchNorm exchanges of a joint task, until its answers come."""
        while True:
            said = self.link.gather(call, sites, TaskAnswer | Midway, take, None)
            if not any(isinstance(message, Midway) for message in said.values()):
                return said
            self._blame(said, None)
            parts = [message.part for message in said.values()]
            whole = joint.combine(parts)
            self.count_trip(payload_bytes(whole) * len(parts), payload_bytes(parts))
            message = encode(Midway(whole))
            for site in sites:
                call.send(site, message)

    def _book(self, site: int, answer: TaskAnswer | None) -> None:
        if answer is None:  # whatever it did is undone, since its next request starts from before
            self.ledger.missed[site] += 1
            return
        self.ledger.versions[site], self.fits[site] = answer.version, answer.fits
        self.cost.gradient_samples += answer.gradient_samples
        self.loss_sum += answer.loss_sum
        self.loss_rows += answer.loss_rows

    def _note_absences(self, unscored: list[int]) -> None:
        names = self.setting.names
        if missed := [f"{names[site]} ({n})" for site, n in enumerate(self.ledger.missed) if n]:
            self.note(f"Training went on without these sites, so many times: {listed(missed, 9)}.")
        if unscored:
            self.note(
                f"These sites were absent from the scores: {listed(names[s] for s in unscored)}."
            )

    def _blame(self, replies: Mapping[int, Tree], cause: Exception | None) -> None:
        if odd := checks.odd_ones_out(replies):
            raise InputError(
                f"The reply of {listed(self.setting.names[site] for site in odd)} is shaped unlike "
                "the others'. Check that every site runs the same model and method, then resume."
            ) from cause
