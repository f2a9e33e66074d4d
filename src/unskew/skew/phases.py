"""Long measurements are generators, so that a run can be saved between their steps."""

from collections.abc import Callable, Generator
from typing import TypeVar

from unskew.federation.method import SavePoint

T = TypeVar("T")
Phase = Generator[SavePoint, None, T]


def completed(phase: Phase[T], report: Callable[[float], None] = lambda done: None) -> T:
    """Run `phase` to its end, and `report` the share that is done on the way."""
    while True:
        try:
            report(next(phase).done)
        except StopIteration as end:
            return end.value


def within(phase: Phase[T], start: float, end: float) -> Phase[T]:
    """`phase` as the part of a longer one that lies between two shares."""
    while True:
        try:
            save_point = next(phase)
        except StopIteration as done:
            return done.value
        yield SavePoint(save_point.state, start + (end - start) * save_point.done)
