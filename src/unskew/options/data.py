"""The options that say where the rows are and how to read them."""

import codecs
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import PositiveInt, ValidationInfo, field_validator

from unskew.data.edit import Edit
from unskew.options.fields import DATA, Names, OptionSet, Repeated, Scope, option

_SEPARATOR_NAMES = ("comma", "semicolon", "tab", "pipe", "space")


def _edit_texts(key: Any, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [text for old, new in value.items() for text in _edit_texts(f"{key}:{old}", new)]
    return [f"{key}={'' if value is None else value}"]


class SourceOptions(OptionSet):
    """Where the data is, and what its columns are for."""

    common_scope = Scope.EPSILON | Scope.DIAGNOSE

    data: Repeated = option(
        ["digits"], DATA, "NAME|PATH", Scope.PATH | Scope.SIMULATION, min_length=1
    )
    """A known data set, a table (CSV, xlsx, Parquet, Stata, SPSS, SAS, LIBSVM), an image folder, an
    .npz file, or FILE.py:FUNC for a torch data set. Repeat it for one file a site."""
    data_dir: str | None = option(None, DATA, "DIR", Scope.PATH | Scope.SIMULATION)
    """Where known data sets are kept. Default: your cache folder."""
    test: str | None = option(
        None, DATA, "PATH", Scope.PATH | Scope.SIMULATION | Scope.NO_STATISTICS
    )
    """A separate test file."""
    label: str | None = option(None, DATA, "COL")
    """The column to predict, by name or number."""
    label_above: float | None = option(None, DATA, "NUMBER")
    """Make two classes of a numeric label: above this, or not."""
    outcome: Literal["classes", "regression", "survival"] | None = option(
        None, DATA, "classes|regression|survival"
    )
    """What is predicted: a class (the default), a number, or the time to an event."""
    time: str | None = option(None, DATA, "COL")
    """For survival, in place of --label: the time to the event or censoring."""
    event: str | None = option(None, DATA, "COL")
    """With --time: 1 where the event was observed, 0 where it is censored."""
    site: str | None = option(None, DATA, "COL", Scope.SIMULATION)
    """The column that names each row's site, or one-hot ones: 'area*'."""
    domain: str | None = option(None, DATA, "COL", Scope.NO_STATISTICS)
    """The column that names each row's domain."""
    group: str | None = option(None, DATA, "COL")
    """The column that names the patient, whose rows then stay together."""
    drop: Names = option([], DATA, "A,B")
    """Columns to leave out."""
    categorical: Names = option([], DATA, "A,B", Scope.NO_STATISTICS)
    """Columns whose numbers are category codes."""
    legacy_values: bool = option(False, DATA, "", Scope.NO_STATISTICS)
    """Read a table's values as runs of format 1 did, so that one of them can go on: None is then
    missing, and 0389 is 389."""
    min_category: PositiveInt = option(5, DATA, "N", Scope.NO_STATISTICS)
    """A site withholds a category that fewer of its training rows have."""
    normalize: bool = option(False, DATA, "", Scope.SHARED | Scope.NO_STATISTICS)
    """Standardise each channel of arrays and images. Tables always are."""
    image_size: PositiveInt | None = option(None, DATA, "PIXELS", Scope.NO_STATISTICS)
    """The side to which images in folders are brought. Default: by their sizes."""


class FileOptions(OptionSet):
    """How a table was saved."""

    common_scope = Scope.EPSILON | Scope.DIAGNOSE

    missing: Names = option([], DATA, "A,B")
    """More spellings of a missing value: -999, or for one column chol=0."""
    rename: Repeated = option([], DATA, "OLD=NEW")
    """Rename a column; at one site, with SITE/OLD=NEW. Repeatable."""
    recode: Repeated = option([], DATA, "COL:OLD=NEW")
    """Replace a value; at one site, with SITE/COL:OLD=NEW. Repeatable."""
    columns: Names = option([], DATA, "A,B")
    """Names for the columns of files without a header."""
    header: str | None = option(None, DATA, "ROW|none")
    """The header's row, from 1. Default: found from the file."""
    separator: str | None = option(None, DATA, "CHAR")
    """A character, tab or space. Default: found from the file."""
    decimal: Literal["point", "comma"] | None = option(None, DATA, "point|comma")
    """The decimal mark, where a column leaves it open."""
    dates: Literal["day-first", "month-first"] | None = option(None, DATA, "day-first|month-first")
    """How to read 01/02/2024, where a column leaves it open."""
    encoding: str | None = option(None, DATA, "NAME", Scope.FREE)
    """The encoding of files that are not Unicode, such as cp1250."""
    sheet: str | None = option(None, DATA, "NAME")
    """A workbook's sheet, by name or number. Default: the one with a table."""

    @field_validator("decimal", "dates", "header", mode="before")
    @classmethod
    def _in_words(cls, value: Any) -> Any:
        word = value.strip().lower() if isinstance(value, str) else value
        return {".": "point", ",": "comma"}.get(word, word) if isinstance(word, str) else word

    @field_validator("rename", "recode", mode="wrap")
    @classmethod
    def _edits(cls, value: Any, as_list: Any, info: ValidationInfo) -> list[str]:
        """`{"old": "new"}` and `{"sex": {1: "F"}}` also do."""
        if isinstance(value, Mapping):
            value = [text for pair in value.items() for text in _edit_texts(*pair)]
        for text in (texts := as_list(value)):
            (Edit.rename if info.field_name == "rename" else Edit.recode)(text)
        return texts

    @field_validator("header")
    @classmethod
    def _a_row(cls, value: str | None) -> str | None:
        if value not in (None, "none") and not (value.isdecimal() and int(value) > 0):
            raise ValueError("give a row number from 1, or none")
        return value

    @field_validator("separator")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        if value is None or (len(value) == 1 and value not in '"\r\n'):
            return value
        name = value.lower().replace("\\t", "tab")
        if name not in _SEPARATOR_NAMES:
            raise ValueError(f"give one character, or one of {', '.join(_SEPARATOR_NAMES)}")
        return name

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            "a".encode(value or "utf-8")
        except LookupError:
            raise ValueError("give an encoding such as utf-8, cp1252 or shift-jis") from None
        return value and codecs.lookup(value).name


class DataOptions(FileOptions, SourceOptions):
    """Both, with the sources first in `--help`."""
