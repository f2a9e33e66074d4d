"""The files of Stata, SPSS and SAS, with their value labels."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.data import limits
from unskew.data.names import gaps_of, matching, number_text, value_key
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.edits import columns_of, renamed_headers
from unskew.data.readers.tables.grid import Sheet
from unskew.data.readers.tables.typed import read_frame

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

    program, read = kind[0], getattr(pyreadstat, kind[1])
    try:
        _, about = read(file, metadataonly=True, encoding=reading.encoding)
        cells = (about.number_rows or 0) * about.number_columns
        limits.check(cells, limits.CELLS, f"{path} has {{}} cells", "Use fewer rows.")
        file.seek(0)
        frame, about = read(file, encoding=reading.encoding)
        labels = about.variable_value_labels
        if program.startswith("SAS") and (catalog := _catalog(path)):
            formats = pyreadstat.read_sas7bcat(str(catalog))[1].value_labels
            labels = {n: formats[f] for n, f in about.variable_to_label.items() if f in formats}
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
    names = list(frame.columns)
    new_names = renamed_headers(names, reading, str(path))[0]
    worded, notes = [], []
    for name, new in zip(names, new_names, strict=True):
        own = _wanted_labels(labels.get(name, {}), new, new_names, reading)
        present = frame[name].dropna().unique().tolist() if own else []
        used = {value: own[value] for value in present if value in own}
        if 2 * sum(value in labels[name] for value in present) > len(present) and used:
            frame[name] = frame[name].map({value: used.get(value, value) for value in present})
            worded.append(new)
        elif used:
            notes.append(_partly_labelled(path, new, used))
    sheet = read_frame(frame, str(path), reading)
    account = [program, *[f"value labels for {listed(worded)}"] * bool(worded)]
    return Sheet(sheet.table, account, [*sheet.notes, *notes])


def _catalog(path: Path) -> Path | None:
    """SAS keeps value labels in a file of their own."""
    files = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
    return next((file for file in files if file.is_file()), None)


def _wanted_labels(
    labels: Mapping[Any, str], name: str, names: list[str], reading: ReadOptions
) -> dict[Any, str]:
    """A column that must hold numbers keeps its codes, and so does a code that an option names."""
    numeric = reading.label_above is not None or reading.outcome_kind != "classes"
    if numeric and any(name in matching(own, names) for own in reading.label_columns.values()):
        return {}
    named = [e.old for e in reading.recodes() if name in columns_of(e, reading.site_name, names)]
    keys = set(map(value_key, [*named, *gaps_of(name, names, reading)])) if labels else set()
    return {code: text for code, text in labels.items() if value_key(str(code)) not in keys}


def _partly_labelled(path: Path, name: str, labels: Mapping[Any, str]) -> Note:
    codes = {c if isinstance(c, str) else number_text(float(c)): t for c, t in labels.items()}
    return Note(
        f"In {path}, column '{name}' has labels for only a few of its values, and is read without "
        f"them: {listed(f'{code} is {text}' for code, text in codes.items())}. If one stands for a "
        f"missing value, say so as in --missing '{name}={next(iter(codes))}'.",
        NoteKind.DOUBT,
    )
