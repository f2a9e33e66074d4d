"""The file of `--schema`: classes, categories and scales that are public, and come from no site."""

import datetime
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from unskew.core.errors import InputError, printable
from unskew.core.files import read_text, read_toml
from unskew.data.names import header_key, number_text
from unskew.data.read_options import CellByCell, CellFormats, ReadOptions
from unskew.data.schema.schema import Feature, Schema
from unskew.data.spellings import code_key
from unskew.data.table import date_text

WITHOUT_SCALES = "a number needs no scale"
LONGEST_UNIT = 40  # characters
FARTHEST_DAY = 3e6  # from 1970, that can be written as a date


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(map(code_key, names))) < len(names):
        raise ValueError("it names a value twice")
    return names


Name = Annotated[str, BeforeValidator(lambda v: str(v).lower() if isinstance(v, bool) else v)]
Values = Annotated[tuple[Name, ...], AfterValidator(_distinct)]


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class ColumnEntry(Entry):
    """What a codebook says of one column.

    Attributes:
        mean: With `deviation`, the scale of a model's input.
        low: The smallest value that a file may have.
        high: The largest. Without a `mean`, the two bounds are scaled to −1 and 1.
        unit: The unit of these numbers, such as mmHg.
        categories: The values that a file may have, the reference first.
        blanks: Whether a model gets one more input, which marks missing values.
        other: Likewise, for values that are not among the categories. These are then allowed.
        date: Whether it holds dates. Its numbers are then days since 1970.
        optional: Whether it may be empty at a site, or have only one value there.
    """

    mean: float | None = None
    deviation: PositiveFloat | None = None
    low: float | None = None
    high: float | None = None
    unit: Annotated[str, Field(max_length=LONGEST_UNIT)] | None = None
    categories: Values = ()
    blanks: bool = False
    other: bool = False
    date: bool = False
    optional: bool = False

    @field_validator("low", "high", "mean", mode="before")
    @classmethod
    def _date_in_days(cls, value: Any) -> Any:
        """Read a date such as 2024-03-31 as days since 1970."""
        if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            return (datetime.date.fromisoformat(value) - datetime.date(1970, 1, 1)).days
        return value

    @model_validator(mode="after")
    def _one_kind(self, info: ValidationInfo) -> Self:
        stated = {name for name in self.model_fields_set if getattr(self, name) is not None}
        given = stated - {"blanks", "other", "date", "unit", "optional"}
        has_scale = given >= {"mean", "deviation"} or given == {"low", "high"}
        is_unscaled = given <= {"low", "high"} and info.context == WITHOUT_SCALES
        if given != {"categories"} and ("categories" in given or not (has_scale or is_unscaled)):
            raise ValueError("give either mean and deviation, or low and high, or categories")
        if given == {"categories"} and not self.categories:
            raise ValueError("give it at least one category")
        low, high = self.bounds
        if low >= high:
            raise ValueError("low must be below high")
        if self.mean is not None and not low <= self.mean <= high:
            raise ValueError("mean must lie between low and high")
        return self

    @property
    def kind(self) -> Literal["number", "date", "category"]:
        return "category" if self.categories else "date" if self.date else "number"

    @property
    def bounds(self) -> tuple[float, float]:
        """`low` and `high`. One that is not given is infinite."""
        low, high = self.low, self.high
        return -math.inf if low is None else low, math.inf if high is None else high

    @property
    def is_bounded(self) -> bool:
        return self.low is not None and self.high is not None

    @property
    def centre(self) -> float | None:
        """The mean, or else the middle of the bounds."""
        return sum(self.bounds) / 2 if self.mean is None and self.is_bounded else self.mean

    @property
    def spread(self) -> float | None:
        """The standard deviation, or else half of the range between the bounds."""
        low, high = self.bounds
        return (high - low) / 2 if self.mean is None and self.is_bounded else self.deviation

    @property
    def range_in_words(self) -> str:
        """Its bounds for a message, as in "60 to 300 mmHg"."""
        is_dated = self.date and max(abs(self.low or 0), abs(self.high or 0)) < FARTHEST_DAY
        written = date_text if is_dated else number_text
        low, high = (None if bound is None else written(bound) for bound in (self.low, self.high))
        text = f"{low} to {high}" if low and high else f"at least {low}" if low else f"up to {high}"
        return f"{text} {printable(self.unit)}" if self.unit else text

    def feature(self, name: str) -> Feature:
        if self.categories:
            return Feature(name, "category", 0, 1, self.categories, self.other, self.blanks)
        scale = self.centre or 0, self.spread or 1
        return Feature(name, self.kind, *scale, marks_missing=self.blanks)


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
    role, is_json = "--schema file", path.suffix.lower() == ".json"
    try:
        values: Any = json.loads(read_text(path, role)) if is_json else read_toml(path, role)
    except json.JSONDecodeError as error:
        raise InputError(
            f"The --schema file {path} is not valid JSON: {error}. "
            "Correct it, with straight quotes and plain spaces."
        ) from None
    values = json.loads(json.dumps(values, default=str))  # TOML's dates become text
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
