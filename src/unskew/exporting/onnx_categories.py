"""From a category's text to its code in an ONNX graph, in any spelling that `predict` accepts."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from unskew.data.names import is_number, tidy
from unskew.exporting.graph import Graph
from unskew.exporting.raw_columns import MISSING_CODE, RawColumn

# In the syntax of RE2, which ONNX uses
SPACE = r"[\s\pZ\x{feff}\x{200b}\x{2060}\x{200e}\x{200f}]"
ALIKE = {" ": SPACE + "+"} | {
    mark: f"[{marks}]" for marks in ("'‘’", '"“”', "-–—−") for mark in marks
}
LONGEST_PATTERN = 20_000  # characters, well within the memory that RE2 allows one


def add_codes(graph: Graph, texts: str, column: RawColumn) -> str:
    """Look each text up as it is written and, failing that, whatever its case and spacing."""
    unlisted = MISSING_CODE - 1
    listed = graph.node(
        "LabelEncoder",
        texts,
        domain="ai.onnx.ml",
        keys_strings=list(column.codes),
        values_int64s=list(column.codes.values()),
        default_int64=unlisted,
    )
    is_unlisted = graph.node("Equal", listed, unlisted)
    return graph.node("Where", is_unlisted, _matched_codes(graph, texts, column), listed)


def _matched_codes(graph: Graph, texts: str, column: RawColumn) -> str:
    """ONNX cannot trim text or portably fold its case, but it can test it against a pattern.

    One test for each category would be slow. So each test gives one bit of the code's distance
    from `other_code`, and a text that matches nothing is left at that code.
    """
    distances: dict[str, int] = {}
    for name in column.names:
        for pattern in _patterns(name):
            distances.setdefault(pattern, column.other_code - column.codes[name])
    codes = graph.constant(column.other_code)
    for bit in (2**power for power in range(max(distances.values()).bit_length())):
        patterns = [pattern for pattern, distance in distances.items() if distance & bit]
        found = graph.constant(False)
        for joined in _alternations(patterns):
            test = graph.node("RegexFullMatch", texts, pattern=f"(?i){SPACE}*(?:{joined}){SPACE}*")
            found = graph.node("Or", found, test)
        codes = graph.node("Sub", codes, graph.node("Mul", graph.cast(found, np.int64), bit))
    return codes


def _patterns(name: str) -> Iterator[str]:
    """Match a name with either form of its accents, any quotes and dashes, and a closing stop."""
    name = tidy(name)
    stem = name.removesuffix(".")
    is_word = stem and not stem.endswith(".") and not is_number(stem)
    composed = stem if is_word else name
    for letters in (composed, unicodedata.normalize("NFD", composed)):
        pattern = "".join(ALIKE.get(letter) or re.escape(letter) for letter in letters)
        yield pattern + r"\.?" if is_word else pattern


def _alternations(patterns: Sequence[str]) -> Iterator[str]:
    parts = np.cumsum([len(pattern) for pattern in patterns]) // LONGEST_PATTERN
    for part in np.unique(parts):
        yield "|".join(patterns[place] for place in np.flatnonzero(parts == part).tolist())
