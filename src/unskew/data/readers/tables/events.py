"""Refusing an `--event` column in which 1 marks the rows that are censored."""

import re

from unskew.core.errors import InputError
from unskew.data.names import recode_option, target_columns, value_key
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.edits import columns_of, with_old_names
from unskew.data.table import Column, Table

_CENSORED = re.compile(
    r"cnsr|censor|censur|zensi|zensur|\bcens\b|\balive\b|\bliving\b|\bsurviv(ed|or)\b"
    r"|\b(event|disease|relapse|progression) ?free$|\bno event\b"
)
_NEGATED = re.compile(r"\b(un|non ?|not )(censor|alive|living)|\bdead\b|\bdied\b")


def check_marks_events(column: Column, name: str, table: Table, reading: ReadOptions) -> None:
    """Refuse the column if its name, or the value label of 1, speaks of censoring.

    Some data sets do write 1 for an event under such a name, so a `--recode` settles it either way.
    """
    if reading.legacy_values:
        return
    for edit in reading.recodes():
        is_here = reading.site is not None and name in target_columns(edit.target, table.headers)
        if edit.new and (is_here or name in columns_of(edit, reading.site_name, table.headers)):
            return
    cells = column.originals.values if column.originals else ()
    labels = {cell.code: cell.name for cell in cells if cell.code}
    if _says_censored(labels.get("1", "")):
        sign = f"has the label '{labels['1']}' for 1"
    elif _says_censored(labels.get("0", "")):
        return
    elif names := list(filter(_says_censored, with_old_names([name], reading))):
        sign = f"is called '{names[0]}'"
    else:
        return
    site = reading.site_name if reading.site is None else None
    swap = " ".join(recode_option(site, name, old, new) for old, new in ("01", "10"))
    raise InputError(
        f"In {table.sources[0]}, the --event column {sign}, so 1 may mark a censored row, as in "
        "CDISC's CNSR. --event needs 1 where the event was observed. If 1 means censored, add "
        f"{swap}. If 1 does mean an event, say so with {recode_option(site, name, '1', '1')}."
    )


def _says_censored(text: str) -> bool:
    words = value_key(re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]", " ", text))
    return bool(_CENSORED.search(words)) and not _NEGATED.search(words)
