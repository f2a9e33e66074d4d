"""Functions that pause to exchange messages. Only one runs at a time, so every run is the same."""

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Send = Callable[[Any], Any]  # hands a message over, and returns its answer
_ABANDON = object()


def in_lockstep(
    works: Sequence[Callable[[Send], T]], serve: Callable[[list[Any]], Sequence[Any]]
) -> list[T]:
    """Run `works` in turn, each up to its next message, until all have returned their results.

    `serve` gets the messages of those that are still running, in their order and in the calling
    thread, and returns an answer for each. The first error ends them all.
    """
    parties = [_Party(work) for work in works]
    running, answers = parties, [None] * len(parties)
    try:
        while True:
            for party, answer in zip(running, answers, strict=True):
                party.resume(answer)
            if not (running := [party for party in running if not party.ended]):
                return [party.latest for party in parties]
            answers = list(serve([party.latest for party in running]))
    finally:
        for party in parties:
            party.abandon()


class _Party:
    """A thread that runs only between `resume` being called and returning.

    `latest` is its last message, or its result once it has `ended`.
    """

    def __init__(self, work: Callable[[Send], Any]) -> None:
        self.ended = False
        self.latest: Any = None
        self._inbox: SimpleQueue[Any] = SimpleQueue()
        self._outbox: SimpleQueue[tuple[bool, Any]] = SimpleQueue()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def resume(self, answer: Any) -> None:
        self._inbox.put(answer)
        self.ended, self.latest = self._outbox.get()
        if isinstance(self.latest, BaseException):
            raise self.latest

    def abandon(self) -> None:
        self._inbox.put(_ABANDON)

    def _run(self, work: Callable[[Send], Any]) -> None:
        try:
            self._receive()
            self._outbox.put((True, work(self._send)))
        except BaseException as error:
            self._outbox.put((True, error))

    def _send(self, message: Any) -> Any:
        self._outbox.put((False, message))
        return self._receive()

    def _receive(self) -> Any:
        answer = self._inbox.get()
        if answer is _ABANDON:
            raise RuntimeError("the exchange was abandoned")
        return answer
