"""What the classes of options are made of."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic.fields import FieldInfo

from unskew.core.amounts import parse_amount
from unskew.core.errors import invalid

DATA, SPLIT, MODEL, METHOD, TRAINING, ENGINE, SITES = (
    "Data",
    "Split",
    "Model",
    "Method",
    "Training",
    "Engine",
    "Sites",
)
PRIVACY = "Privacy"


def option(default: Any, group: str, placeholder: str, about: str, **limits: Any) -> Any:
    extra: dict[str, Any] = {"group": group, "placeholder": placeholder}
    return Field(default, description=about, json_schema_extra=extra, **limits)


def is_switch(field: FieldInfo) -> bool:
    """Whether an option is on or off. One whose default is None is decided for the user."""
    return field.annotation in (bool, bool | None)


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def split_commas(value: Any) -> Any:
    pieces = [piece for item in _as_list(value) for piece in str(item).split(",")]
    return [piece.strip() for piece in pieces if piece.strip()]


def _flat_params(value: Any) -> Any:
    """`["mu=0.1"]`, `{"fedprox": {"mu": 0.1}}` and `{"fedprox.mu": 0.1}` all become flat."""
    if not isinstance(value, Mapping):
        pairs = [str(item).partition("=") for item in _as_list(value)]
        if not all(key and equals for key, equals, _ in pairs):
            raise ValueError("write it as KEY=VALUE")
        return {key.strip(): text.strip() for key, _, text in pairs}
    flat: dict[str, Any] = {}
    for key, item in value.items():
        inner = item if isinstance(item, Mapping) else {None: item}
        flat |= {key if name is None else f"{key}.{name}": v for name, v in inner.items()}
    return flat


Repeated = Annotated[list[str], BeforeValidator(_as_list)]
Names = Annotated[list[str], BeforeValidator(split_commas)]
Seeds = Annotated[list[NonNegativeInt], BeforeValidator(split_commas)]
Amount = Annotated[PositiveInt, BeforeValidator(parse_amount)]
Parameters = Annotated[dict[str, Any], BeforeValidator(_flat_params)]


class OptionSet(BaseModel):
    """None means that the data or the machine decides."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and not is_switch(cls.model_fields[str(info.field_name)]):
            raise ValueError("it is not a switch")
        return value

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate({k: v for k, v in values.items() if v is not None})
        except ValidationError as error:
            raise invalid(error, "option", cls.model_fields) from None

    def given(self) -> dict[str, Any]:
        """The options that were set, as against left at their defaults."""
        return self.model_dump(exclude_unset=True)


class _Absent:
    def __get__(self, instance: object, owner: type) -> None:
        raise AttributeError("schema")


# An option has the name of this deprecated method of pydantic's, which would become its default.
OptionSet.schema = _Absent()  # type: ignore[assignment, method-assign]
