"""Cutting a formula or a condition into names, numbers, texts and signs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from unskew.core.errors import InputError

MOST_CHARACTERS = 4000
DEEPEST_BRACKETS = 12

_TOKEN = re.compile(
    r"""
      (?P<space>[\s\u200b\ufeff]+)
    | (?P<backticks>`[^`]+`)
    | (?P<text>'(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*" | [‘’][^‘’]*[‘’] | [“”„][^“”]*[“”])
    | (?P<date>[0-9]{4}-[0-9]{2}-[0-9]{2}(?![\w.]))
    | (?P<number>(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.]))
    | (?P<sign>(?i:and|or|not|in)(?![\w.]) | %in% | \*\* | && | \|\| | <> | [<>=!]=
        | [-+*/^:~!&|<>=,()\[\]{}≤≥≠−–])
    | (?P<name>[\w.]+)
    """,
    re.VERBOSE,
)
_PLAIN_SIGNS = {"≤": "<=", "≥": ">=", "≠": "!=", "<>": "!=", "−": "-", "–": "-", "%in%": "in"}
CLOSING = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Token:
    """One piece of the text.

    Attributes:
        kind: `name`, `backticks`, `number`, `text` or `sign`. A date is a text.
        value: What it says, without quotes.
        start: Its place in the text.
        end: The place after its last character.
    """

    kind: str
    value: str
    start: int
    end: int

    @property
    def sign(self) -> str:
        """The operator, bracket or comma, or "" if it is none."""
        return self.value if self.kind == "sign" else ""


def tokens_of(text: str) -> list[Token]:
    """Cut the text into tokens, and check its length and its brackets."""
    if len(text) > MOST_CHARACTERS:
        raise InputError(
            f"A formula or a condition may have {MOST_CHARACTERS:,} characters, and this one has "
            f"{len(text):,}. Shorten it."
        )
    tokens, place = [], 0
    while place < len(text):
        if (found := _TOKEN.match(text, place)) is None:
            raise _stray_character(text, text[place])
        if found.lastgroup != "space":
            tokens.append(_token(found))
        place = found.end()
    _check_brackets(text, tokens)
    return tokens


def closing_place(tokens: Sequence[Token], opening: int) -> int:
    """Find the bracket that closes the one at `opening`."""
    depth = 0
    for place in range(opening, len(tokens)):
        depth += (tokens[place].sign in CLOSING) - (tokens[place].sign in CLOSING.values())
        if depth == 0:
            break
    return place


def cannot_use(text: str, reason: str) -> InputError:
    """Make the error for a piece of a formula or a condition. The `reason` ends with the fix."""
    shown = " ".join(text.split())
    return InputError(f'Cannot use "{shown if len(shown) <= 200 else shown[:199] + "…"}": {reason}')


def _token(found: re.Match[str]) -> Token:
    kind, value = str(found.lastgroup), found[0]
    if kind == "text":
        value = re.sub(r"""\\(['"\\])""", r"\1", value[1:-1])
    elif kind == "backticks":
        value = value[1:-1]
    elif kind == "sign":
        value = _PLAIN_SIGNS.get(value, value.lower())
    return Token("text" if kind == "date" else kind, value, found.start(), found.end())


def _stray_character(text: str, character: str) -> InputError:
    if character in "'\"`‘’“”„":
        return cannot_use(text, f"the quote {character} is never closed, or is empty. Correct it.")
    return cannot_use(
        text,
        f"{character!r} has no meaning here. Put a column's name in backticks, as in "
        "`weight (kg)`, and a level in quotes.",
    )


def _check_brackets(text: str, tokens: Sequence[Token]) -> None:
    awaited: list[str] = []
    for token in tokens:
        if token.sign in CLOSING:
            awaited.append(CLOSING[token.sign])
        elif token.sign in CLOSING.values() and (not awaited or awaited.pop() != token.sign):
            raise cannot_use(text, f"a '{token.sign}' closes nothing. Correct the brackets.")
        if len(awaited) > DEEPEST_BRACKETS:
            raise cannot_use(text, f"brackets may be {DEEPEST_BRACKETS} deep. Simplify it.")
    if awaited:
        raise cannot_use(text, f"a '{awaited[-1]}' is missing. Correct the brackets.")
