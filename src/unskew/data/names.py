"""When two spellings are one name: of a column, a class, a category or a site."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from unskew.core.errors import InputError, listed, quoted
from unskew.data.read_options import ReadOptions
from unskew.data.spellings import code_key, differ_in_format, plain_name
from unskew.data.text_keys import PLAIN_MARKS, is_number, tidy, value_key


def value_order(text: str) -> tuple[bool, float, str]:
    """Numbers by size, then words."""
    key = value_key(text)
    return (False, float(key), code_key(text)) if is_number(key) else (True, 0, key)


def number_text(number: float) -> str:
    return repr(number + 0.0).removesuffix(".0")


def under_one_spelling(counts: Mapping[str, int]) -> dict[str, int]:
    """Return each value's total under its commonest spelling, sorted by value."""
    groups: dict[str, list[str]] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], len(text), text)):
        groups.setdefault(code_key(text), []).append(text)
    merged = {texts[0]: sum(counts[text] for text in texts) for texts in groups.values()}
    return {text: merged[text] for text in sorted(merged, key=value_order)}


def merge_spellings(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Add up the sites' counts of each value, under its commonest spelling.

    Where one site pads its codes and another does not, as in 01 and 1, they are written plainly.
    The values are sorted, unless a site has them all in another order, as value labels give one.
    """
    parts = list(counts)
    written = plain_name if differ_in_format(parts) else str
    totals: Counter[str] = Counter()
    for part in parts:
        for text, count in part.items():
            totals[written(text)] += count
    merged = under_one_spelling(totals)
    names = {code_key(name): name for name in merged}
    orders = ([names[code_key(written(text))] for text in part] for part in parts)
    declared = (o for o in orders if len(o) == len(set(o)) == len(merged) and o != list(merged))
    return {name: merged[name] for name in min(declared, default=merged)}


@lru_cache(maxsize=2**16)
def header_key(text: str) -> str:
    return re.sub(r"[\s_-]+", "", tidy(text).casefold().translate(PLAIN_MARKS)) or text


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


def cuts_of(target: str) -> list[tuple[str, str]]:
    """List the ways to read a target as SITE/COLUMN. Either name may have a slash, as mg/dL does."""
    parts = target.split("/")
    return [("/".join(parts[:cut]), "/".join(parts[cut:]).strip()) for cut in range(1, len(parts))]


def target_columns(target: str, headers: Sequence[str]) -> set[str]:
    """Find the columns that an option names, with or without any site's name in front."""
    wanted = filter(None, [target, *(column for _, column in cuts_of(target))])
    return {name for column in wanted for name in matching(column, headers)}


def gaps_of(name: str, headers: Sequence[str], reading: ReadOptions) -> list[str]:
    """The user's spellings of a missing value in one of the columns."""
    return [
        gap for wanted, gap in reading.gaps() if not wanted or name in matching(wanted, headers)
    ]


class NoColumn(InputError):
    """The data lacks the column that an option names as `wanted`."""

    def __init__(self, message: str, wanted: str = "") -> None:
        super().__init__(message)
        self.wanted = wanted


def no_column(wanted: str, headers: Sequence[str], place: str, fix: str) -> NoColumn:
    if wanted.isdecimal():
        return NoColumn(f"{place} has columns 1 to {len(headers)}, not {wanted}. {fix}", wanted)
    by_key = {header_key(header): header for header in headers}
    nearest = difflib.get_close_matches(header_key(wanted), by_key, n=1, cutoff=0)
    hint = f"The nearest is '{by_key[nearest[0]]}', of: {listed(headers, 15)}. " if nearest else ""
    return NoColumn(f"{place} has no column '{wanted}'. {hint}{fix}", wanted)


def rename_option(site: str | None, old: str, new: str) -> str:
    return "--rename " + quoted(f"{_target(site, old)}={new}")


def recode_option(site: str | None, column: str, old: str, new: str) -> str:
    return "--recode " + quoted(f"{_target(site, column)}:{old}={new}")


def missing_option(column: str, word: str) -> str:
    """Write the option that makes `word` a missing value in one column."""
    if "," in word:  # at which --missing would cut it
        return recode_option(None, column, word, "")
    return "--missing " + quoted(f"{_target(None, column)}={word}")


def _target(site: str | None, column: str) -> str:
    return (f"{site}/" if site else "") + re.sub("[:=]", "*", column)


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
