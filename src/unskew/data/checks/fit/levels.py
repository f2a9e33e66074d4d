"""Values that are not among a column's categories, and which of those each may stand for."""

import difflib
from collections.abc import Iterator, Sequence

import numpy as np

from unskew.core.errors import listed
from unskew.data.checks.fit.expected import Cells
from unskew.data.checks.fit.findings import PLACEHOLDER, Finding, Kind, in_quotes, rows_have
from unskew.data.checks.missing_codes import is_written_as_code
from unskew.data.lookup import places_among
from unskew.data.missing_words import ABSENCE_WORDS, MISSING
from unskew.data.names import missing_option, recode_option, value_key
from unskew.data.schema.encode import category_places
from unskew.data.variables import level_places

MOST_OPTIONS = 12
CLOSE_SPELLING = 0.85  # of difflib's ratio. "non-smoker" and "smoker" have 0.75
SYNONYMS = (
    {"male", "man", "men", "boy", "männlich", "homme", "masculin", "hombre", "maschio", "m"},
    {"female", "woman", "women", "girl", "weiblich", "femme", "féminin", "mujer", "f", "w"},
    {"yes", "y", "true", "1", "ja", "j", "oui", "si", "sí", "positive", "pos", "present"},
    {"no", "n", "false", "0", "nein", "nee", "non", "negative", "neg", "absent", "none"},
)
NOT_KNOWN = MISSING - ABSENCE_WORDS | {"not known", "not recorded", "not done", "unk", "nk", "nd"}


def unknown_levels(cells: Cells) -> Iterator[Finding]:
    """Report the values of a category or a label that the codebook does not list."""
    expected, levels = cells.expected, cells.expected.entry.categories
    places = places_of(cells)
    if not (is_unknown := places == len(levels)).any():
        return
    values = cells.values_in(is_unknown)
    meanings = _meanings(values[:MOST_OPTIONS], levels)
    is_listed = (places >= 0) & ~is_unknown
    if expected.entry.other and (is_listed.any() or not any(meanings.values())):
        return
    options = tuple(
        missing_option(expected.name, value)
        if level == ""
        else recode_option(None, expected.name, value, level or PLACEHOLDER)
        for value, level in meanings.items()
    )
    advice = "Correct the file, or say what each value means with these options, if they are right."
    if unclear := [value for value, level in meanings.items() if level is None]:
        advice = (
            f"Correct the file, or say what each value means. If '{unclear[0]}' means missing, give "
            f"{missing_option(expected.name, unclear[0])}. Otherwise use these options, with a value "
            f"that the study knows in place of each {PLACEHOLDER}."
        )
    text = (
        f"{rows_have(is_unknown.sum())} {in_quotes(values)}, and the study knows only "
        f"{listed(levels, 12)}."
    )
    kind = Kind.UNKNOWN_LABEL if expected.role == "label" else Kind.UNKNOWN_LEVEL
    yield cells.finding(kind, is_unknown, text, advice, options=options)


def places_of(cells: Cells) -> np.ndarray:
    """Match the cells with the categories as the study will: −1 if blank, their count if unknown."""
    expected, levels = cells.expected, cells.expected.entry.categories
    if expected.is_analysed:
        return level_places(levels, cells.column)
    if expected.role == "label":
        return places_among(cells.column, levels)
    return category_places(expected.entry.feature(expected.name), cells.column)


def _meanings(values: Sequence[str], levels: Sequence[str]) -> dict[str, str | None]:
    """Guess each value's level: "" if it seems to mean missing, and None if there is no telling."""
    meanings = {value: meant_level(value, levels) for value in values}
    if "2" in meanings:  # where the codes are 1 and 2, either may be yes
        meanings |= dict.fromkeys(meanings.keys() & {"1"})
    return meanings


def meant_level(value: str, levels: Sequence[str]) -> str | None:
    """Find the one level of which `value` is a synonym, a short or long form, or a misspelling."""
    key, by_key = value_key(value), {value_key(level): level for level in levels}
    if key in NOT_KNOWN or is_written_as_code(key):
        return ""
    synonyms = [own for own in by_key for group in SYNONYMS if {key, own} <= group]
    words = [own for own in by_key if own.isalpha() and key.isalpha()]
    shortened = [own for own in words if own.startswith(key) or key.startswith(own)]
    for found in (synonyms, shortened, difflib.get_close_matches(key, words, 2, CLOSE_SPELLING)):
        if found:
            return by_key[found[0]] if len(found) == 1 else None
    return None
