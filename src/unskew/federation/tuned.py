"""Marking the parameters of a method that a run may choose on validation rows."""

from pydantic import BaseModel


class Tuned:
    """Marks a method's parameter as one to search, and lists the values to try beside its default.

    A run that chooses its own length tries them too, unless the user gives the parameter.

    Example:
        >>> class Clipped(unskew.FedAvg):
        ...     limit: Annotated[float, unskew.Tuned(0.3, 3)] = 1.0
    """

    def __init__(self, *values: float) -> None:
        self.values = values

    def __repr__(self) -> str:
        return f"Tuned{self.values}"


def tuned_values(kind: type[BaseModel]) -> dict[str, tuple[float, ...]]:
    """The values to try for each of a method's parameters that is marked `Tuned`."""
    return {
        name: mark.values
        for name, field in kind.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Tuned)
    }
