"""How raw rows become a model's inputs. It is the same at every site, and saved with the model."""

from dataclasses import asdict, replace
from typing import Any, Literal

from pydantic import TypeAdapter

from unskew.core.input_parts import InputPart
from unskew.core.tree import record
from unskew.data.dataset import Form
from unskew.data.names import header_key, matching
from unskew.data.read_options import ReadOptions
from unskew.data.spellings import code_key
from unskew.data.table import TRUTHS
from unskew.outcomes.base import Outcome, OutcomeKind
from unskew.outcomes.catalogue import outcome_of


@record
class Feature:
    """A number gives one standardised input, 0 where it is missing. A category gives one each."""

    name: str
    kind: Literal["number", "date", "category"]
    mean: float = 0
    deviation: float = 1
    categories: tuple[str, ...] = ()
    marks_other: bool = False  # one more input, for values that are not among the categories
    marks_missing: bool = False  # and one for blanks

    @property
    def width(self) -> int:
        own = len(self.categories) if self.kind == "category" else 1
        return own + self.marks_other + self.marks_missing


@record
class Schema:
    form: Form
    classes: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"
    divisor: float = 1
    mean: tuple[float, ...] = ()  # by channel; a table's are in its features
    deviation: tuple[float, ...] = ()
    first_index: int = 0  # of a LIBSVM file
    features: tuple[Feature, ...] = ()
    headers: tuple[str, ...] = ()
    headed: bool = True
    reading: ReadOptions = ReadOptions()
    outcome_kind: OutcomeKind = "classes"
    label_mean: float = 0  # for regression
    label_deviation: float = 1
    parts: tuple[InputPart, ...] = ()  # where a data set gives its inputs as a dict or a tuple
    public: bool = False  # whether `--schema` gave it, so that it holds nothing of the rows
    spent: float = 0  # unless its scales are noisy statistics, which cost this ε

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.outcome_kind, self.classes, self.label_mean, self.label_deviation)

    @property
    def columns(self) -> tuple[str, ...]:
        """For a table, the column that each input comes from."""
        return tuple(feature.name for feature in self.features for _ in range(feature.width))

    def to_json(self) -> dict[str, Any]:
        reading = replace(self.reading, listed_classes=(), value_labels=self._labels_in_use())
        return TypeAdapter(dict).dump_python(asdict(replace(self, reading=reading)), mode="json")

    @classmethod
    def from_json(cls, values: Any) -> "Schema":
        """One that an earlier release stored goes on reading values as that release did."""
        schema = TypeAdapter(cls).validate_python(values)
        if schema.form != "table" or "legacy_values" in values.get("reading", {}):
            return schema
        return replace(schema, reading=replace(schema.reading, legacy_values=True))

    def _labels_in_use(self) -> tuple[tuple[str, str, str], ...]:
        """Return the value labels that the schema names anyway. Any other may be one person's."""
        names = {header_key(f.name): f.categories or tuple(TRUTHS) for f in self.features}
        labels = matching(self.reading.label or "", self.headers)
        names |= dict.fromkeys(map(header_key, labels), self.classes)
        keys = {column: set(map(code_key, values)) for column, values in names.items()}
        return tuple(
            (column, code, label)
            for column, code, label in self.reading.value_labels
            if code_key(label) in keys.get(header_key(column), ())
        )


@record
class Agreement:
    """A schema, what to tell the user about it, and what it cost to agree."""

    schema: Schema
    description: str = ""
    warnings: tuple[str, ...] = ()
    bytes_up: int = 0
    bytes_down: int = 0
    round_trips: int = 0
    released: tuple[str, ...] = ()  # the names of the releases that the sites gave for it
