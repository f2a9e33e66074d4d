"""The coordinator's engine. It holds no data and no site's state, only each state's number."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from unskew.core.codec import encode
from unskew.core.errors import Diverged, InputError, listed
from unskew.core.runtime import Runtime
from unskew.core.tree import Tree, payload_bytes, record
from unskew.data.federated import Part
from unskew.deployment import checks
from unskew.deployment.coordinator.link import Link
from unskew.deployment.coordinator.scores import check_scores, evaluation_of
from unskew.deployment.run_messages import (
    BatchNormExchange,
    ScoreAnswer,
    ScoreRequest,
    TaskAnswer,
    TaskRequest,
)
from unskew.deployment.wire.call import Call
from unskew.deployment.wire.frames import BadFrame
from unskew.engines.base import BaseEngine, EngineState
from unskew.engines.replies import Replies
from unskew.executors.hardware import set_threads, threads_restored
from unskew.federation.context import RunContext
from unskew.federation.engine import Each
from unskew.federation.site import POOL, Task
from unskew.outcomes.scores import Evaluation
from unskew.training import joint

LEDGER = "ledger"


@record(tag="engines.Ledger")
class Ledger:
    """By site: its state's number and the requests it missed. Then the frames of all the asks."""

    versions: list[int]
    missed: list[int]
    frame_bytes: dict[str, int]


class RemoteEngine(BaseEngine):
    """With `min_sites`, a round goes on once so many of its sites have answered."""

    def __init__(
        self,
        context: RunContext,
        link: Link,
        tasks: Mapping[str, Task],
        min_sites: int | None,
        runtime: Runtime,
        keep: Callable[[Ledger], None],
    ) -> None:
        super().__init__(context, torch.device("cpu"), runtime)
        count = len(context.names)
        self.link = link
        self.ledger = Ledger([0] * count, [0] * count, {"up": 0, "down": 0, "messages": 0})
        self._floors = [0] * count
        self._settled, self._ordinal = (-1, 0), 0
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
        self._floors, self._settled = list(self.ledger.versions), (self.round, self.part)

    def begin_part(self) -> None:
        super().begin_part()
        self._ordinal = 0

    def ask(
        self,
        task: Task,
        sites: Sequence[int],
        arguments: Sequence[Tree],
        shares: Mapping[int, float] | None = None,
    ) -> Mapping[int, Tree]:
        name, call, down, layouts = self._name_of(task, sites), self.link.call(), {}, {}
        differs, last = any(isinstance(a, Each) for a in arguments), None
        for site in sites:
            if differs or last is None:
                own = [a.value_for(site) if isinstance(a, Each) else a for a in arguments]
                sent = payload_bytes(own), checks.layouts_in(own)
            down[site], layouts[site] = sent
            request = self._request(name, site, own, shares)
            if differs or last is None or vars(request) != vars(last):  # else it is encoded already
                last, message = request, encode(request)
            call.send(site, message)
        self._ordinal += 1
        replies = Replies(self.device)
        take = partial(self._take, replies, checks.reply_hint(task), layouts)
        if getattr(task, "is_joint", False):
            answers = self._converse(call, sites, take)
        else:
            answers = self.link.gather(call, sites, TaskAnswer, take, self.needed)
        for site in sites:
            self._book(site, answers.get(site))
        self.cost.count_trip(sum(down[site] for site in answers), replies.bytes)
        self._count_frames(call)
        self._latest = replies
        return replies

    def evaluate(
        self, model: Tree, personal: bool, part: Part, full: bool, threshold: float | None = None
    ) -> Evaluation:
        """Predictions stay at the sites, so the overall scores come from what adds up."""
        requests = self._score_requests(model, personal, part, full, threshold)
        check = partial(check_scores, self.context.outcome)
        answers = self.link.ask(requests, ScoreAnswer, check, self.needed)
        if full and part == "test":
            self._note_absences([site for site in requests if site not in answers])
        return evaluation_of(self.context.outcome, [answers.get(site) for site in requests])

    @property
    def needed(self) -> int | None:
        return self._min_sites if self.round >= 0 else None

    def _request(
        self, task: str, site: int, arguments: list[Tree], shares: Mapping[int, float] | None
    ) -> TaskRequest:
        place = self.round, self.part, self.fits[site]
        states = self.ledger.versions[site], self._floors[site]
        share = None if shares is None else shares[site]
        return TaskRequest(task, arguments, *place, *states, share, self._ordinal, self._settled)

    def _score_requests(
        self, model: Tree, personal: bool, part: Part, full: bool, threshold: float | None
    ) -> dict[int, ScoreRequest]:
        assert part != "train"
        return {
            site: ScoreRequest(model, personal, part, full, version, threshold)
            for site, version in enumerate(self.ledger.versions)
        }

    def _count_frames(self, call: Call) -> None:
        self.ledger.frame_bytes["up"] += call.bytes_up
        self.ledger.frame_bytes["down"] += call.bytes_down
        self.ledger.frame_bytes["messages"] += call.messages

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
        if isinstance(answer, BatchNormExchange):
            self._check_statistics(answer.part)
        elif not checks.conforms(answer.reply, hint):
            raise BadFrame("a reply of the wrong form")
        elif min(answer.gradient_samples, answer.loss_rows, answer.version) < 0:
            raise BadFrame("a negative count")
        checks.check_values(answer, self.context.initial, layouts[site])
        if isinstance(answer, BatchNormExchange):
            return answer
        replies.add(site, answer.reply)
        return TaskAnswer(**vars(answer) | {"reply": None})

    def _check_statistics(self, part: joint.Part) -> None:
        widths = {channels for channels, _ in self.context.architecture.batch_norms}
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
            said = self.link.gather(call, sites, TaskAnswer | BatchNormExchange, take, None)
            if not any(isinstance(message, BatchNormExchange) for message in said.values()):
                return said
            self._blame(said, None)
            parts = [message.part for message in said.values()]
            whole = joint.combine(parts)
            self.cost.count_trip(payload_bytes(whole) * len(parts), payload_bytes(parts))
            message = encode(BatchNormExchange(whole))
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
        names = self.context.names
        if missed := [f"{names[site]} ({n})" for site, n in enumerate(self.ledger.missed) if n]:
            self.note(f"Training went on without these sites, so many times: {listed(missed, 9)}.")
        if unscored:
            self.note(
                f"These sites were absent from the scores: {listed(names[s] for s in unscored)}."
            )

    def _blame(self, replies: Mapping[int, Tree], cause: Exception | None) -> None:
        if odd := checks.odd_ones_out(replies):
            raise InputError(
                f"The reply of {listed(self.context.names[site] for site in odd)} is shaped unlike "
                "the others'. Check that every site runs the same model and method, then resume."
            ) from cause
