"""What the user says about how the data is to be read."""

from dataclasses import fields
from typing import Any

from unskew.core.tree import record


@record
class Reading:
    """The data options of the same names. Columns go by name, number from 1 or pattern."""

    label: str | None = None
    label_above: float | None = None
    site: str | None = None
    domain: str | None = None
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
    min_category: int = 5
    image_size: int | None = None
    expected: tuple[str, ...] = ()  # not an option: the columns that a trained model takes

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Reading":
        given = {f.name: options[f.name] for f in fields(cls) if options.get(f.name) is not None}
        given |= {name: tuple(value) for name, value in given.items() if isinstance(value, list)}
        return cls(**given)

    def gaps(self) -> list[tuple[str, str]]:
        """Each entry of `missing` with its column, as in chol=0, or with "" for all columns."""
        parts = (entry.partition("=") for entry in self.missing)
        return [(a.strip(), b.strip()) if a and b else ("", a + sign + b) for a, sign, b in parts]

    def column_flags(self) -> list[str]:
        """The flags that were given and mean nothing without columns."""
        names = ("label", "label_above", "site", "domain", "drop", "categorical", "columns")
        return [f"--{n.replace('_', '-')}" for n in names if getattr(self, n) not in (None, ())]
