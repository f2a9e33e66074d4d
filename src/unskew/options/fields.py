"""What the classes of options are made of."""

import inspect
from collections.abc import Mapping
from enum import Flag, auto
from typing import Annotated, Any, ClassVar, Self, cast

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

# The groups in `--help`.
DATA, SPLIT, MODEL, METHOD = "Data", "Split", "Model", "Method"
ANALYSIS = "Analysis"
TRAINING, ENGINE, SITES, PRIVACY = "Training", "Engine", "Sites", "Privacy"


class Scope(Flag):
    """Where an option applies. Each field declares its own, and `OptionSet.within` lists them."""

    NONE = 0
    PER_METHOD = auto()  # it can differ between a comparison's methods, and can be swept
    CONDITION = auto()  # a comparison sets several values side by side, and chooses none
    SHARED = auto()  # a real site takes it from the coordinator
    EPSILON = auto()  # the guarantee of --epsilon is known to hold with it
    FREE = auto()  # it may change when a run resumes
    HARDWARE = auto()  # it may change too, but the last digits may then not repeat
    PATH = auto()  # it names a file or a folder, which may move
    CODE = auto()  # it may name a user's code, as FILE.py:NAME
    SIMULATION = auto()  # real sites ignore it, since they bring their own rows
    DIAGNOSE = auto()  # a diagnosis uses it
    NO_STATISTICS = auto()  # `unskew statistics` has no use for it


def option(
    default: Any, group: str, placeholder: str, scope: Scope = Scope.NONE, **limits: Any
) -> Any:
    """Declare an option. `group`, `placeholder` and the text below it make its entry in `--help`."""
    extra: dict[str, Any] = {"group": group, "placeholder": placeholder, "scope": scope}
    return Field(default, json_schema_extra=extra, **limits)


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
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )
    common_scope: ClassVar[Scope] = Scope.NONE  # of every option of the class that sets it

    @classmethod
    def __pydantic_init_subclass__(cls, **arguments: Any) -> None:
        for field in cls.model_fields.values():  # `--help` breaks the lines itself
            field.description = (field.description or "").replace("\n", " ")

    @classmethod
    def within(cls, scope: Scope) -> tuple[str, ...]:
        """The names of the options that have any part of `scope`."""
        common = {
            name: vars(base)["common_scope"]
            for base in cls.__mro__
            if "common_scope" in vars(base)
            for name in inspect.get_annotations(base)
        }
        return tuple(
            name
            for name, field in cls.model_fields.items()
            if scope & (cast(dict, field.json_schema_extra)["scope"] | common.get(name, Scope.NONE))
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
