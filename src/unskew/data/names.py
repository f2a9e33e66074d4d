"""When two spellings are one name: of a column, a class, a category or a site."""

import difflib
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache

from unskew.core.errors import InputError, listed
from unskew.data.read_options import ReadOptions

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u2060\u200e\u200f\u00ad"))
_PLAIN_MARKS = str.maketrans("‘’“”–—−", "''\"\"---")


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


@lru_cache(maxsize=2**16)
def value_key(text: str) -> str:
    """Equal for values that differ in case, spacing, a closing full stop or a number's form."""
    key = unicodedata.normalize("NFKC", tidy(text)).casefold().translate(_PLAIN_MARKS)
    if _NUMBER.fullmatch(key):
        return f"{Decimal(key).normalize() + 0:f}" if len(key) < 28 else key
    return key.removesuffix(".") or key


def value_order(text: str) -> tuple[bool, float, str]:
    """Numbers by size, then words."""
    key = value_key(text)
    return (False, float(key), key) if is_number(key) else (True, 0, key)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def number_text(number: float) -> str:
    return repr(number + 0.0).removesuffix(".0")


def merge_spellings(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Each value's total, in order, under its commonest spelling."""
    totals: Counter[str] = Counter()
    for part in counts:
        totals.update(part)
    groups: dict[str, list[str]] = {}
    for text in sorted(totals, key=lambda text: (-totals[text], len(text), text)):
        groups.setdefault(value_key(text), []).append(text)
    merged = {texts[0]: sum(totals[text] for text in texts) for texts in groups.values()}
    return {text: merged[text] for text in sorted(merged, key=value_order)}


@lru_cache(maxsize=2**16)
def header_key(text: str) -> str:
    return re.sub(r"[\s_-]+", "", tidy(text).casefold().translate(_PLAIN_MARKS)) or text


def matching(wanted: str, headers: Sequence[str]) -> list[str]:
    """The columns that a name, a number from 1 or a pattern such as `soil*` stands for."""
    if wanted in headers:
        return [wanted]
    key = header_key(wanted)
    if same := [header for header in headers if header_key(header) == key]:
        return same
    if wanted.isdecimal():
        return list(headers[int(wanted) - 1 : int(wanted)]) if int(wanted) else []
    return [h for h in headers if fnmatchcase(header_key(h), key)] if "*" in wanted else []


def gaps_of(name: str, headers: Sequence[str], reading: ReadOptions) -> list[str]:
    """The user's spellings of a missing value in one of the columns."""
    return [
        gap for wanted, gap in reading.gaps() if not wanted or name in matching(wanted, headers)
    ]


def no_column(wanted: str, headers: Sequence[str], place: str, fix: str) -> InputError:
    if wanted.isdecimal():
        return InputError(f"{place} has columns 1 to {len(headers)}, not {wanted}. {fix}")
    by_key = {header_key(header): header for header in headers}
    nearest = difflib.get_close_matches(header_key(wanted), by_key, n=1, cutoff=0)
    hint = f"The nearest is '{by_key[nearest[0]]}', of: {listed(headers, 15)}. " if nearest else ""
    return InputError(f"{place} has no column '{wanted}'. {hint}{fix}")


def rename_option(site: str | None, old: str, new: str) -> str:
    return "--rename " + _quoted(f"{_target(site, old)}={new}")


def recode_option(site: str | None, column: str, old: str, new: str) -> str:
    return "--recode " + _quoted(f"{_target(site, column)}:{old}={new}")


def missing_option(column: str, word: str) -> str:
    """Write the option that makes `word` a missing value in one column."""
    if "," in word:  # at which --missing would cut it
        return recode_option(None, column, word, "")
    return "--missing " + _quoted(f"{_target(None, column)}={word}")


def _target(site: str | None, column: str) -> str:
    return (f"{site}/" if site else "") + re.sub("[:=]", "*", column)


def _quoted(word: str) -> str:
    return shlex.quote(word) if "'" in word else f"'{word}'"


def check_named(reading: ReadOptions, headers: Mapping[str, Sequence[str]]) -> None:
    """A column that an option names must exist somewhere."""
    gapped = [column for column, _ in reading.gaps() if column]
    for flag, columns in {
        "--drop": reading.drop,
        "--categorical": reading.categorical,
        "--missing": gapped,
    }.items():
        for wanted in columns:
            if not any(matching(wanted, own) for own in headers.values()):
                place, own = next(iter(headers.items()))
                raise no_column(wanted, own, place, f"Correct {flag}.")
    # A site lists the target of each edit that it found among its headers.
    for flag, edits in (("--rename", reading.renames()), ("--recode", reading.recodes())):
        for edit in edits:
            if not any(edit.target in own for own in headers.values()):
                names = dict.fromkeys(name for own in headers.values() for name in own)
                raise InputError(
                    f"{flag} names '{edit.target}', which is neither a column nor a site with a "
                    f"column after the slash. Correct it. The columns are: {listed(names, 15)}."
                )


def usual_order(headers: Sequence[Sequence[str]]) -> list[str]:
    """The columns as most of the lists have them, or else as the first does; then any others."""
    keys = [tuple(map(header_key, own)) for own in headers]
    usual = headers[keys.index(Counter(keys).most_common(1)[0][0])]
    names: dict[str, str] = {}
    for own in (usual, *headers):
        for name in own:
            names.setdefault(header_key(name), name)
    return list(names.values())


def rows_of(numbers: Collection[int], source: str) -> str:
    return f"row{'s' * (len(numbers) > 1)} {listed(map(str, numbers))} of {source}"
