"""The files of Stata, SPSS and SAS, with their value labels."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.data import limits
from unskew.data.names import gaps_of, matching, missing_option, number_text, tidy, value_key
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.display_formats import as_times
from unskew.data.readers.tables.edits import columns_of
from unskew.data.readers.tables.grid import Sheet, named_columns
from unskew.data.readers.tables.typed import read_frame
from unskew.data.readers.tables.value_labels import (
    Labels,
    distinct_labels,
    is_yes_or_no,
    labels_most_values,
    with_labels,
)
from unskew.data.table import Column

# The record of SPSS's eight numbers about the machine, with 2 or 3 for the last: the character set.
_SPSS_ASCII = re.compile(rb"(?s)\x07\0{3}\x03\0{3}\x04\0{3}\x08\0{3}.{28}[\x02\x03]\0{3}")
# By a file's first bytes: the program, and the function of pyreadstat.
_FORMATS = {
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": ("Stata", "read_dta"),
    rb"\$FL[23]@": ("SPSS", "read_sav"),
    rb"\x00{12}\xc2\xea\x81\x60": ("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{3}": ("SAS transport", "read_xport"),
}


def statistics_format(start: bytes) -> tuple[str, str] | None:
    return next((kind for magic, kind in _FORMATS.items() if re.match(magic, start)), None)


def read_statistics_file(
    file: IO[bytes], path: Path, kind: tuple[str, str], reading: ReadOptions
) -> Sheet:
    """Values that the file declares missing are missing."""
    import pyreadstat  # slow to import

    program = kind[0]
    try:
        frame, about = _read(file, path, kind, reading)
        labels = about.variable_value_labels
        if program.startswith("SAS") and (catalog := _catalog(path)):
            formats = pyreadstat.read_sas7bcat(str(catalog))[1].value_labels
            labels = {n: formats[f] for n, f in about.variable_to_label.items() if f in formats}
        for name, display in about.original_variable_types.items():
            is_number = about.readstat_variable_types[name] != "string"
            if display and is_number and not reading.legacy_values:
                numbers = frame[name].to_numpy(float, na_value=np.nan)
                if (times := as_times(numbers, display, program)) is not None:
                    frame[name], labels = times, labels | {name: {}}
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
    ) as error:
        raise InputError(
            f"{path} cannot be read as a {program} file ({error}). Copy it again or, if its text "
            "is the trouble, name its --encoding."
        ) from None
    sheet = read_frame(frame, str(path), reading)
    columns, worded, notes = dict(sheet.table.columns), [], []
    for stored_name, (name, column) in zip(frame.columns, sheet.table.columns.items(), strict=True):
        has_text = about.readstat_variable_types[stored_name] == "string"
        declared = _as_text(labels.get(stored_name, {}), has_text)
        if not declared or column.dated or column.is_blank.all():
            continue
        if not reading.legacy_values:
            declared = distinct_labels(declared)
        as_words = _takes_words(name, column, declared, sheet.table.headers, reading)
        if as_words or not reading.legacy_values:
            columns[name] = with_labels(column, declared, as_words)
        if as_words:
            worded.append(name)
        elif name not in named_columns(sheet.table.headers, reading):
            notes += _partly_labelled(path, name, columns[name], sheet.table.headers, reading)
    account = [program, f"value labels for {listed(worded)}"] if worded else [program]
    return Sheet(replace(sheet.table, columns=columns), account, [*sheet.notes, *notes])


def _read(file: IO[bytes], path: Path, kind: tuple[str, str], reading: ReadOptions) -> Any:
    """Return the rows and the metadata. `--encoding` is only for a file that is not in a known one."""
    import pyreadstat

    def read(encoding: str | None) -> Any:
        reader = partial(getattr(pyreadstat, kind[1]), file, encoding=encoding)
        file.seek(0)
        about = reader(metadataonly=True)[1]
        cells = (about.number_rows or 0) * about.number_columns
        limits.check(cells, limits.CELLS, f"{path} has {{}} cells", "Use fewer rows.")
        file.seek(0)
        return reader(disable_datetime_conversion=not reading.legacy_values)

    if reading.encoding and not reading.legacy_values:
        file.seek(0)
        with suppress(pyreadstat.ReadstatError, UnicodeError):
            return read(None if _declares_encoding(file.read(2**24), kind[0]) else "utf-8")
    return read(reading.encoding)


def _declares_encoding(start: bytes, program: str) -> bool:
    """Stata before 14 and SAS transport files never do, and SPSS before 16 says only "ASCII"."""
    if program == "SPSS":
        return not _SPSS_ASCII.search(start)
    return program == "SAS"


def _catalog(path: Path) -> Path | None:
    """SAS keeps value labels in a file of their own."""
    files = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
    return next((file for file in files if file.is_file()), None)


def _as_text(labels: Mapping[Any, str], has_text: bool) -> dict[str, str]:
    """Write the codes as text. Among numbers, a letter is a kind of missing value, as Stata's .a is."""
    pairs = (
        (tidy(code) if isinstance(code, str) else number_text(float(code)), tidy(label))
        for code, label in labels.items()
        if has_text or not isinstance(code, str)
    )
    return dict(filter(all, pairs))


def _takes_words(
    name: str, column: Column, labels: Labels, headers: Sequence[str], reading: ReadOptions
) -> bool:
    """Tell whether the labels replace the column's codes. One that must hold numbers keeps them."""
    roles = [
        role for role, wanted in reading.label_columns.items() if name in matching(wanted, headers)
    ]
    has_answers = is_yes_or_no(column, labels) and not reading.legacy_values
    if roles and not reading.has_class_label:
        return roles == ["event"] and has_answers
    return bool(reading.formats) or has_answers or labels_most_values(column, labels)


def _partly_labelled(
    path: Path, name: str, column: Column, headers: Sequence[str], reading: ReadOptions
) -> list[str]:
    """Warn of the labelled codes that stay numbers and that no option names."""
    is_role = any(name in matching(wanted, headers) for wanted in reading.label_columns.values())
    if column.originals is None or is_role:
        return []
    named = [e.old for e in reading.recodes() if name in columns_of(e, reading.site_name, headers)]
    keys = set(map(value_key, [*named, *gaps_of(name, headers, reading)]))
    places = np.unique(column.originals.places[~column.is_blank])
    cells = [column.originals.values[place] for place in places[places >= 0].tolist()]
    labels = {c.code: c.name for c in cells if c.code and value_key(c.code) not in keys}
    if not labels:
        return []
    text = (
        f"In {path}, column '{name}' has labels for only a few of its values, and is read without "
        f"them: {listed(f'{code} is {label}' for code, label in labels.items())}. If one stands for "
        f"a missing value, say so as in {missing_option(name, next(iter(labels)))}."
    )
    return [Note(text, NoteKind.DOUBT)]
