"""The errors a user can meet. Each message names the cause and the fix."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError

# What other libraries call our options, where the spelling gives no hint.
ELSEWHERE = {"learning_rate": "lr", "algorithm": "method", "local_epochs": "epochs"}


class InputError(Exception):
    """Bad options, data, models or folders. The command exits with status 2."""


class Refusal(InputError):
    """An error at a site whose words hold nothing of its data, so the coordinator may read them."""


class Diverged(Exception):
    """Training blew up. The run loop catches this and keeps the last good model."""

    def __init__(self, reason: str, site: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.site = site


class Interrupted(KeyboardInterrupt):
    """The user asked to stop, and the folder can be resumed."""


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
    shown = ", ".join(items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def printable(text: str, most: int = 400) -> str:
    """Make another party's words safe for a terminal."""
    return "".join(char if char.isprintable() else " " for char in text[:most])
