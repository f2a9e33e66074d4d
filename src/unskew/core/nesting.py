"""Refusing TOML or JSON that is nested too deeply, before a parser can exhaust the machine on it."""

import re
from itertools import accumulate

from unskew.core.errors import InputError

MOST_LEVELS = 32

# A closing quote is optional, so that the scan stays linear in text that is not valid.
_STRINGS_AND_COMMENTS = re.compile(
    r'"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"{0,5}'
    r"|'''[^']*(?:'(?!'')[^']*)*'{0,5}"
    r'|"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
    r"|'[^'\n]*'?"
    r"|#[^\n]*",
    re.DOTALL,
)
_LONG_DOTTED_KEY = re.compile(rf"\.(?:[\w \t-]++\.){{{MOST_LEVELS - 1}}}")
_NOT_BRACKETS = re.compile(r"[^\[\]{}]+")
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}


def check_nesting(text: str, source: str) -> None:
    """Refuse brackets, or the parts of a dotted key, beyond `MOST_LEVELS`."""
    bare = _STRINGS_AND_COMMENTS.sub("_", text)
    levels = accumulate(map(_STEPS.__getitem__, _NOT_BRACKETS.sub("", bare)))
    if MOST_LEVELS + 1 in levels or _LONG_DOTTED_KEY.search(bare):
        raise InputError(
            f"{source} is nested too deeply: the limit is {MOST_LEVELS} levels. Check that it is "
            "the right file."
        )
