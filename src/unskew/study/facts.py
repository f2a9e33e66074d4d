"""What a run's record says of its data. Real sites can tell all of it without showing a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unskew.data.federated import Federated, Part
from unskew.data.schema.schema import Agreement
from unskew.federation.cost import Cost


@dataclass(frozen=True)
class Facts:
    names: list[str]
    classes: list[str]
    input_shape: tuple[int, ...]
    columns: Sequence[str]
    inputs: dict[str, Any]
    train_sizes: list[int]
    test_sizes: list[int]
    label_counts: list[list[int]]  # empty for a site that keeps them to itself
    has_validation: bool
    test_origin: str
    description: str
    notes: list[str]
    schema_cost: Cost

    @staticmethod
    def of(data: Federated) -> "Facts":
        return Facts(
            data.names,
            data.classes,
            data.input_shape,
            data.columns,
            data.inputs(),
            data.train.sizes.tolist(),
            data.test.sizes.tolist(),
            data.label_counts().tolist(),
            bool(len(data.validation.rows)),
            data.test_origin,
            data.description,
            data.notes,
            cost_of(data.agreement),
        )

    @property
    def scored_parts(self) -> tuple[Part, ...]:
        return ("test", "validation") if self.has_validation else ("test",)


def cost_of(agreement: Agreement) -> Cost:
    return Cost(agreement.bytes_up, agreement.bytes_down, agreement.round_trips)
