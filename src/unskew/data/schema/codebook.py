"""The file of `--schema`: classes, categories and scales that are public, and come from no site."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from unskew.core.errors import InputError
from unskew.core.files import read_text
from unskew.data.names import header_key
from unskew.data.read_options import CellByCell, CellFormats, ReadOptions
from unskew.data.schema.schema import Feature, Schema
from unskew.data.spellings import code_key

WITHOUT_SCALES = "a number needs no scale"


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(map(code_key, names))) < len(names):
        raise ValueError("it names a value twice")
    return names


Name = Annotated[str, BeforeValidator(lambda v: str(v).lower() if isinstance(v, bool) else v)]
Values = Annotated[tuple[Name, ...], AfterValidator(_distinct)]


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class ColumnEntry(Entry):
    """Bounds are scaled to −1 and 1. `blanks` and `other` each add an input that marks them."""

    mean: float | None = None
    deviation: PositiveFloat | None = None
    low: float | None = None
    high: float | None = None
    categories: Values = ()
    blanks: bool = False
    other: bool = False
    date: bool = False

    @model_validator(mode="after")
    def _one_kind(self, info: ValidationInfo) -> Self:
        stated = {name for name in self.model_fields_set if getattr(self, name) is not None}
        given = stated - {"blanks", "other", "date"}
        if not given and info.context == WITHOUT_SCALES:
            return self
        if given not in ({"mean", "deviation"}, {"low", "high"}, {"categories"}):
            raise ValueError("give either mean and deviation, or low and high, or categories")
        if given == {"categories"} and not self.categories:
            raise ValueError("give it at least one category")
        if self.low is not None and self.high is not None:
            if self.low >= self.high:
                raise ValueError("low must be below high")
            self.mean, self.deviation = (self.low + self.high) / 2, (self.high - self.low) / 2
        return self

    def feature(self, name: str) -> Feature:
        if self.categories:
            return Feature(name, "category", 0, 1, self.categories, self.other, self.blanks)
        scale = self.mean or 0, self.deviation or 1
        return Feature(name, "date" if self.date else "number", *scale, marks_missing=self.blanks)


class Codebook(Entry):
    classes: Values = ()
    label: ColumnEntry | None = None  # for regression
    columns: dict[str, ColumnEntry] = {}
    mean: tuple[float, ...] = ()  # by channel, for arrays
    deviation: tuple[PositiveFloat, ...] = ()
    shape: tuple[PositiveInt, ...] = ()
    first_index: int = 1  # of a LIBSVM file
    decimal: Literal["point", "comma"] | None = (
        None  # in a private study, unless a site has its own
    )
    dates: Literal["day-first", "month-first"] | None = None  # likewise
    spent: NonNegativeFloat = 0  # the ε of the noisy statistics that gave its scales

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("it is empty")
        if len(self.mean) != len(self.deviation):
            raise ValueError("give as many means as deviations")
        if len(set(map(header_key, self.columns))) < len(self.columns):
            raise ValueError("it names a column twice")
        if self.label and (self.classes or self.label.categories):
            raise ValueError("give either classes, or the scale of a numeric label")
        return self

    def as_schema(self) -> Schema:
        label = self.label and self.label.feature("")
        return Schema(
            "table" if self.columns else "arrays",
            self.classes,
            self.shape,
            mean=self.mean,
            deviation=self.deviation,
            first_index=self.first_index,
            features=tuple(entry.feature(name) for name, entry in self.columns.items()),
            reading=ReadOptions(decimal=self.decimal, dates=self.dates),
            outcome_kind="regression" if label else "classes",
            label_mean=label.mean if label else 0,
            label_deviation=label.deviation if label else 1,
            spent=self.spent,
        )


def cell_by_cell(reading: ReadOptions, schema: Schema) -> ReadOptions:
    """Return the options under which a site reads its table in a private study with `schema`."""
    kinds = tuple((feature.name, str(feature.kind)) for feature in schema.features)
    settled: dict[str, Any] = {
        "formats": CellFormats(kinds, schema.classes),
        "decimal": reading.decimal or schema.reading.decimal,
        "dates": reading.dates or schema.reading.dates,
    }
    return CellByCell(**vars(reading) | settled)


def read_codebook(path: Path) -> Schema:
    """From TOML or JSON, or from the `summary.json` of a run on public data."""
    return schema_in(codebook_values(path), f"The --schema file {path}")


def read_entries(path: Path, needs_scales: bool = True) -> Codebook:
    """As they are written, with their bounds. Unless it `needs_scales`, `{}` is a number."""
    return entries_in(codebook_values(path), f"The --schema file {path}", needs_scales)


def codebook_values(path: Path) -> dict[str, Any]:
    """Parse a codebook's file. Of a run's `summary.json`, only the part on its inputs counts."""
    text, is_json = read_text(path, "--schema file"), path.suffix.lower() == ".json"
    try:
        values: Any = json.loads(text) if is_json else tomllib.loads(text)
    except ValueError as error:
        raise InputError(
            f"The --schema file {path} is not valid {'JSON' if is_json else 'TOML'}: {error}. "
            "Correct it, with straight quotes and plain spaces."
        ) from None
    is_summary = isinstance(values, dict) and values.get("kind") == "run"
    return values.get("inputs", values) if is_summary else values


def schema_in(values: Any, source: str) -> Schema:
    """Make the schema of a codebook's `values`. A message on them begins with `source`."""
    with _explained(source):
        if isinstance(values, dict) and (values.get("kind") == "run" or "form" in values):
            return Schema.from_json(values)
        return Codebook.model_validate(values).as_schema()


def entries_in(values: Any, source: str, needs_scales: bool = True) -> Codebook:
    """Validate a codebook's `values`. A message on them begins with `source`."""
    with _explained(source):
        return Codebook.model_validate(values, context=None if needs_scales else WITHOUT_SCALES)


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        place = f" at '{'.'.join(map(str, problem['loc']))}'" if problem["loc"] else ""
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            known = ColumnEntry if len(problem["loc"]) > 1 else Codebook
            reason = f"the keys are {', '.join(known.model_fields)}"
        raise InputError(f"{source} is wrong{place}: {reason}.") from None
