"""How raw rows become a model's inputs. It is the same at every site, and saved with the model."""

from dataclasses import asdict
from typing import Any, Literal

from pydantic import TypeAdapter

from unskew.core.input_parts import InputPart
from unskew.core.tree import record
from unskew.data.dataset import Form
from unskew.data.read_options import ReadOptions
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
        return TypeAdapter(dict).dump_python(asdict(self), mode="json")

    @classmethod
    def from_json(cls, values: Any) -> "Schema":
        return TypeAdapter(cls).validate_python(values)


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
