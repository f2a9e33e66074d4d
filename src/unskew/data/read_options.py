"""What the user says about how the data is to be read."""

import re
from dataclasses import fields
from typing import Any, Self

from unskew.core.errors import InputError
from unskew.core.tree import record
from unskew.data.edit import Edit
from unskew.outcomes.base import OutcomeKind

LAYOUT = ("header", "columns", "separator", "sheet", "encoding")  # a site's business alone

# A "hospital number" or a "clinic id" is often a patient's, so these take no such suffix.
_CLUSTER_HEADER = re.compile(
    r"(gp)?practice|clinic|hospital|cent(er|re)|facility|ward"
    r"|(cluster|school|classroom|village|community|district|county|region)(id|name|code)?"
)


@record
class CellFormats:
    """What a schema says of a table: each column's name and kind, and the label's classes."""

    kinds: tuple[tuple[str, str], ...]
    classes: tuple[str, ...] = ()


@record
class ReadOptions:
    """The data options of the same names. Columns go by name, number from 1 or pattern."""

    label: str | None = None
    label_above: float | None = None
    site: str | None = None
    domain: str | None = None
    group: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    header: str | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    rename: tuple[str, ...] = ()
    recode: tuple[str, ...] = ()
    min_category: int = 5
    image_size: int | None = None
    expected: tuple[str, ...] = ()  # not an option: the columns that a trained model takes
    outcome: OutcomeKind | None = None
    time: str | None = None
    event: str | None = None
    optional: tuple[str, ...] = ()  # nor this: the columns that some site lacked in training
    site_name: str | None = None  # nor this: the site whose file is being read
    legacy_values: bool = False
    # Nor are these options. The first lists a codebook's classes, and the second has the column,
    # the code and the label of each value label in the training files.
    listed_classes: tuple[str, ...] = ()
    value_labels: tuple[tuple[str, str, str], ...] = ()

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        given = {f.name: options[f.name] for f in fields(cls) if options.get(f.name) is not None}
        given |= {name: tuple(value) for name, value in given.items() if isinstance(value, list)}
        return cls(**given)

    @property
    def formats(self) -> CellFormats | None:
        """Those by which each cell is read, or None if they are inferred from the columns."""
        return None

    @property
    def groups_are_clusters(self) -> bool:
        """Whether the header of `--group` says that each group holds many people."""
        return bool(_CLUSTER_HEADER.fullmatch(re.sub(r"[\W_]", "", self.group or "").lower()))

    @property
    def outcome_kind(self) -> OutcomeKind:
        return self.outcome or ("survival" if self.time or self.event else "classes")

    @property
    def label_columns(self) -> dict[str, str]:
        """The columns to predict, by the option that names each."""
        named = {"label": self.label, "time": self.time, "event": self.event}
        return {role: name for role, name in named.items() if name is not None}

    @property
    def has_class_label(self) -> bool:
        """Whether the label's cells name classes, rather than hold numbers."""
        return self.outcome_kind == "classes" and self.label_above is None

    def check_outcome(self) -> None:
        kind, roles = self.outcome_kind, self.label_columns.keys()
        if kind != "survival" and roles - {"label"}:
            raise InputError(f"--time and --event are for survival. Drop them or --outcome {kind}.")
        if kind == "survival" and roles and roles != {"time", "event"}:
            raise InputError("For survival, give both --time and --event, and no --label.")
        if kind != "classes" and self.label_above is not None:
            raise InputError(f"--label-above makes two classes. Drop it for {kind}.")

    def gaps(self) -> list[tuple[str, str]]:
        """Each entry of `missing` with its column, as in chol=0, or with "" for all columns."""
        parts = (entry.partition("=") for entry in self.missing)
        return [(a.strip(), b.strip()) if a and b else ("", a + sign + b) for a, sign, b in parts]

    def renames(self) -> list[Edit]:
        return list(map(Edit.rename, self.rename))

    def recodes(self) -> list[Edit]:
        return list(map(Edit.recode, self.recode))

    def column_flags(self) -> list[str]:
        """The flags that were given and mean nothing without columns."""
        names = (
            *self.label_columns,
            "label_above",
            "site",
            "domain",
            "group",
            "drop",
            "categorical",
            "columns",
            "rename",
            "recode",
        )
        return [f"--{n.replace('_', '-')}" for n in names if getattr(self, n) not in (None, ())]


@record
class CellByCell(ReadOptions):
    """The options of a private study, in which no cell may change how another is read."""

    formats: CellFormats | None = None


@record
class Unlabelled(ReadOptions):
    """The options of `describe` and `estimate`, which predict nothing and so keep every row.

    `time` and `event` stay among the columns. `needed` lists the columns to keep, or is empty for all.
    """

    needed: tuple[str, ...] = ()

    @property
    def outcome_kind(self) -> OutcomeKind:
        return "regression"

    @property
    def label_columns(self) -> dict[str, str]:
        return {}

    def check_outcome(self) -> None:
        if (self.time is None) != (self.event is None):
            raise InputError("For survival, give both --time and --event.")
