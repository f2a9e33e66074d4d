"""Keeping the cells that `--missing` and `--recode` quote out of a model file's plain text.

A comment among labels or numbers stops a run until an option names it, and it may be about one
patient. The model file therefore holds a hash of such words, which still finds them in new rows.
Words for a category stay readable: no message asks for them, and an exported model must list them.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from unskew.data.missing_words import MISSING
from unskew.data.names import is_number, target_columns, value_key
from unskew.data.read_options import ReadOptions
from unskew.data.schema.schema import Schema
from unskew.data.table import Table

HASH_PREFIX = "sha256-"
LONGEST_CODE = 3  # characters, as in Y or pos


def with_words_hidden(schema: Schema) -> Schema:
    """Hash the words that options name in labels and numbers, and forget unused columns' recodes."""
    reading, headers = schema.reading, schema.headers
    readable = {feature.name for feature in schema.features if feature.kind == "category"}
    readable |= target_columns(reading.site or "", headers)
    used = readable | {feature.name for feature in schema.features}
    used |= {
        name for label in reading.label_columns.values() for name in target_columns(label, headers)
    }

    def stored(word: str, columns: set[str]) -> str:
        key = value_key(word)
        is_code = len(key) <= LONGEST_CODE or is_number(key) or key in MISSING
        return word if is_code or columns & readable else _hash(word)

    missing = [
        _missing_entry(target, stored(word, target_columns(target, headers) if target else used))
        for target, word in reading.gaps()
    ]
    recode = [
        f"{edit.target}:{stored(edit.old, columns)}={edit.new}"
        for edit in reading.recodes()
        if (columns := target_columns(edit.target, headers)) & used
    ]
    return replace(schema, reading=replace(reading, missing=tuple(missing), recode=tuple(recode)))


def with_words_found(reading: ReadOptions, table: Table) -> ReadOptions:
    """Turn each hash back into the word of `table` that it stands for, if there is one."""
    gaps, edits = reading.gaps(), reading.recodes()
    words: list[str] = []
    if any(word.startswith(HASH_PREFIX) for _, word in gaps):
        words += (text for column in table.columns.values() for text in column.texts)
    for target in {edit.target for edit in edits if edit.old.startswith(HASH_PREFIX)}:
        for name in target_columns(target, table.headers):
            words += table.columns[name].as_names()[0]
    found = {_hash(word): word for word in words}
    missing = (_missing_entry(target, found.get(word, word)) for target, word in gaps)
    recode = (f"{edit.target}:{found.get(edit.old, edit.old)}={edit.new}" for edit in edits)
    return replace(reading, missing=tuple(missing), recode=tuple(recode))


def readable_entries(entries: Iterable[str]) -> list[str]:
    """Leave out the entries of `--missing` or `--recode` whose word is hashed."""
    return [entry for entry in entries if HASH_PREFIX not in entry]


def _hash(word: str) -> str:
    return HASH_PREFIX + hashlib.sha256(value_key(word).encode()).hexdigest()[:32]


def _missing_entry(column: str, word: str) -> str:
    return f"{column}={word}" if column else word
