"""The errors a user can meet. Each message names the cause and the fix."""

import difflib
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

# What other libraries call our options, where the spelling gives no hint.
ELSEWHERE = {"learning_rate": "lr", "algorithm": "method", "local_epochs": "epochs"}

LONGEST_QUOTE, LONGEST_MESSAGE = 500, 1800  # characters
_LONG_QUOTE = re.compile(rf"(?<!\S)('[^']{{{LONGEST_QUOTE},}}'|\S{{{LONGEST_QUOTE},}})")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class InputError(Exception):
    """Bad options, data, models or folders. The command exits with status 2."""

    def __str__(self) -> str:
        return abridged(super().__str__())


class Refusal(InputError):
    """An error at a site whose words hold nothing of its data, so the coordinator may read them."""


class Diverged(Exception):
    """Training blew up. The run loop catches this and keeps the last good model."""

    def __init__(self, reason: str, site: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.site = site


class AnswersAwaited(Exception):
    """A study by files awaits answers. The command exits with status 75, and the same call continues.

    Attributes:
        folder: The study's folder.
        sites: Those that have not answered.
        exchange: The number of the exchange, from 1.

    Example:
        >>> try:
        ...     unskew.resume("runs/study")
        ... except unskew.AnswersAwaited as awaited:
        ...     print(awaited.sites)
    """

    def __init__(self, notice: str, folder: Path, sites: list[str], exchange: int) -> None:
        super().__init__(notice)
        self.folder, self.sites, self.exchange = folder, sites, exchange


class Interrupted(KeyboardInterrupt):
    """The user asked to stop, and the folder can be resumed."""


def abridged(message: str) -> str:
    """Cut the middle out of a message's huge cells and names, and blank its control characters.

    A message that is still too long keeps its start and its end, which name the cause and the fix.
    """
    message = _LONG_QUOTE.sub(lambda quote: _cut(quote[0], 120), message)
    return _CONTROLS.sub(" ", _cut(message, LONGEST_MESSAGE))


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def unknown(kind: str, name: str, known: Iterable[str], hint: str = "") -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    choices = list(known)
    nearest = difflib.get_close_matches(ELSEWHERE.get(name, name.lower()), choices, n=1)
    if nearest:
        fix = f"Did you mean '{nearest[0]}'?"
    else:
        fix = f"Choose from: {', '.join(choices)}." if choices else "There are none."
    return InputError(f"Unknown {kind} '{name}'. {fix} {hint}".rstrip())


def invalid(error: ValidationError, kind: str, known: Iterable[str]) -> InputError:
    """The first complaint of a failed validation, as one sentence about an option or parameter."""
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return InputError(message)
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return unknown(kind, name, known)
    if problem["type"] == "missing":
        return InputError(f"The {kind} '{name}' has no default. Give it a value.")
    message = message.replace("Input should", "it should").rstrip(".")
    return InputError(f"The {kind} '{name}' cannot be {problem['input']!r}: {message}.")


def listed(names: Iterable[str], most: int = 5) -> str:
    """Names for a message, cut short when there are many."""
    items = list(names)
    shown = ", ".join(_cut(item, LONGEST_QUOTE) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def quoted(word: str) -> str:
    """Quote a user's word for a command that a message suggests, so that a shell leaves it as it is."""
    return shlex.quote(word) if "'" in word else f"'{word}'"


def printable(text: str, most: int = 400) -> str:
    """Make another party's words safe for a terminal."""
    return "".join(char if char.isprintable() else " " for char in text[:most])
