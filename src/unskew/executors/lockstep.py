"""Sites that stop mid-computation to exchange values, run one at a time so that all repeats."""

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

from unskew.core.errors import InputError
from unskew.training.joint import Exchange

T = TypeVar("T")
_ABANDON = object()


class _Party:
    """A thread that runs only between `resume` being called and returning."""

    def __init__(self, work: Callable[[Exchange], Any]) -> None:
        self.ended = False
        self._inbox: SimpleQueue[Any] = SimpleQueue()
        self._outbox: SimpleQueue[tuple[bool, Any]] = SimpleQueue()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def resume(self, answer: Any) -> Any:
        """The party's next message, or its result if it has `ended`."""
        self._inbox.put(answer)
        self.ended, message = self._outbox.get()
        if isinstance(message, BaseException):
            raise message
        return message

    def abandon(self) -> None:
        self._inbox.put(_ABANDON)

    def _run(self, work: Callable[[Exchange], Any]) -> None:
        try:
            self._receive()
            self._outbox.put((True, work(self._exchange)))
        except BaseException as error:
            self._outbox.put((True, error))

    def _exchange(self, message: Any) -> Any:
        self._outbox.put((False, message))
        return self._receive()

    def _receive(self) -> Any:
        answer = self._inbox.get()
        if answer is _ABANDON:
            raise RuntimeError("the exchange was abandoned")
        return answer


def in_lockstep(
    works: Sequence[Callable[[Exchange], T]], serve: Callable[[list[Any]], list[Any]]
) -> list[T]:
    """Run `works`. Whenever all have sent a message, `serve` makes their answers."""
    parties = [_Party(work) for work in works]
    answers = [None] * len(parties)
    try:
        while True:
            messages = [party.resume(a) for party, a in zip(parties, answers, strict=True)]
            if all(party.ended for party in parties):
                return messages
            if any(party.ended for party in parties):
                raise InputError(
                    "The model ran different BatchNorm layers at different sites. Make its path "
                    "independent of the rows, or use group norm."
                )
            answers = serve(messages)
    finally:
        for party in parties:
            party.abandon()
