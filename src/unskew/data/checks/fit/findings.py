"""What a check of a file can find, and the options that mend it."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import tomli_w

from unskew.core.errors import listed

PLACEHOLDER = "NEW"  # in an option that only the user can complete


class Kind(StrEnum):
    UNREADABLE = "unreadable"
    TOO_FEW_PEOPLE = "too_few_people"
    REPEATING_IDENTIFIER = "repeating_identifier"
    MISSING_COLUMN = "missing_column"
    UNKNOWN_LEVEL = "unknown_level"
    UNKNOWN_LABEL = "unknown_label"
    NOT_A_NUMBER = "not_a_number"
    NOT_A_DATE = "not_a_date"
    NEGATIVE_TIME = "negative_time"
    EVENT_CODE = "event_code"
    OUT_OF_RANGE = "out_of_range"
    MISSING_CODE = "missing_code"
    OTHER_UNIT = "other_unit"
    CONSTANT = "constant"
    EMPTY = "empty"


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a file, or that its owner should know. It may quote cells.

    Attributes:
        column: The column's name in the study, or "" for the file as a whole.
        kind: What sort of thing it is.
        rows: How many rows it affects.
        text: What was found.
        advice: What to do about it. It leads up to the `options`.
        options: The flags that mend it, as they are typed at a shell.
        examples: The file's own numbers of the first rows that it affects.
        is_problem: Whether it fails the check. Otherwise it is a remark.
        if_allowed: What a study makes of these rows under `--allow`, or "" if it cannot use them.
    """

    column: str
    kind: Kind
    rows: int
    text: str
    advice: str = ""
    options: tuple[str, ...] = ()
    examples: tuple[int, ...] = ()
    is_problem: bool = True
    if_allowed: str = ""

    @property
    def place(self) -> str:
        """Say which rows it affects, as in "Rows 4, 17 and 6 more."."""
        if not self.examples:
            return ""
        numbers, others = listed(map(str, self.examples)), self.rows - len(self.examples)
        more = f" and {others:,} more" if others else ""
        return f"{'Row' if self.rows == 1 else 'Rows'} {numbers}{more}."


def toml_lines(options: Iterable[str], given: Mapping[str, object] | None = None) -> list[str]:
    """Write flags as the lines of a TOML file. Each list keeps the entries already `given`."""
    values: dict[str, list[str]] = defaultdict(list)
    for flag, value in map(shlex.split, options):
        values[flag.removeprefix("--")].append(value)
    lines = []
    for key, new in values.items():
        earlier = (given or {}).get(key)
        entries = dict.fromkeys([*(earlier if isinstance(earlier, list) else ()), *new])
        written = ", ".join(map(_toml_string, entries))
        lines.append(
            f"{key} = {_toml_string(new[0])}" if key == "group" else f"{key} = [{written}]"
        )
    return lines


def _toml_string(text: str) -> str:
    return tomli_w.dumps({"key": text}).removeprefix("key = ").rstrip("\n")


def rows_have(count: int) -> str:
    return "1 row has" if count == 1 else f"{count:,} rows have"


def in_quotes(values: Sequence[str], most: int = 5) -> str:
    return listed((f"'{value}'" for value in values), most)
