"""The options of a run and of a comparison. The commands' flags are made from these fields.

Nothing here may import torch, which would slow `--help`.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from unskew.core.amounts import parse_amount
from unskew.core.errors import InputError, invalid

DATA, SPLIT, MODEL, METHOD, TRAINING, ENGINE = (
    "Data",
    "Split",
    "Model",
    "Method",
    "Training",
    "Engine",
)
# These can differ between the methods of one comparison.
PER_METHOD = (
    "rounds",
    "epochs",
    "steps",
    "batch_size",
    "optimizer",
    "lr",
    "lr_decay",
    "momentum",
    "eps",
    "weight_decay",
    "weighting",
)


def option(default: Any, group: str, placeholder: str, about: str, **limits: Any) -> Any:
    extra: dict[str, Any] = {"group": group, "placeholder": placeholder}
    return Field(default, description=about, json_schema_extra=extra, **limits)


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _split_commas(value: Any) -> Any:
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
Names = Annotated[list[str], BeforeValidator(_split_commas)]
Seeds = Annotated[list[NonNegativeInt], BeforeValidator(_split_commas)]
Amount = Annotated[PositiveInt, BeforeValidator(parse_amount)]
Parameters = Annotated[dict[str, Any], BeforeValidator(_flat_params)]


class Options(BaseModel):
    """What runs and comparisons have in common. None means that the data or the machine decides."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    data: Repeated = option(
        ["digits"],
        DATA,
        "NAME|PATH",
        "A known data set or an .npz file. Repeat it for one file a site.",
        min_length=1,
    )
    data_dir: str | None = option(
        None, DATA, "DIR", "Where known data sets are kept. Default: your cache folder."
    )
    test: str | None = option(None, DATA, "PATH", "A separate test file.")
    label: str | None = option(None, DATA, "COL", "The column to predict, by name or number.")
    site: str | None = option(None, DATA, "COL", "The column that names each row's site.")
    domain: str | None = option(None, DATA, "COL", "The column that names each row's domain.")
    drop: Names = option([], DATA, "A,B", "Columns to leave out.")
    normalize: bool = option(False, DATA, "", "Standardise each channel or column.")

    clients: PositiveInt | None = option(
        None, SPLIT, "N", "How many clients. Default: the data's sites, or 10."
    )
    per_round: PositiveInt | None = option(None, SPLIT, "K", "Clients in a round. Default: all.")
    min_size: PositiveInt = option(1, SPLIT, "M", "Fewest rows that a client may be dealt.")
    schedule: str | None = option(
        None, SPLIT, "FILE", "A JSON list of each round's client numbers, from 0."
    )
    test_fraction: float = option(
        0.2, SPLIT, "SHARE", "Held out at each site when there is no test set.", gt=0, lt=1
    )
    validation_fraction: float | None = option(
        None, SPLIT, "SHARE", "Held out for validation. Default: none unless needed.", ge=0, lt=1
    )

    model: str | None = option(
        None,
        MODEL,
        "NAME|FILE.py:FUNC",
        "A built-in model, or FUNC(input_shape, num_classes). Default: one that suits the data.",
    )
    norm: Literal["none", "batch", "group"] | None = option(
        None, MODEL, "none|batch|group", "The norm layers, where the model has a choice."
    )
    dropout: float | None = option(
        None, MODEL, "SHARE", "The dropout rate, where the model has a choice.", ge=0, lt=1
    )
    init: str | None = option(None, MODEL, "FILE", "Starting weights: .safetensors or .npz.")

    param: Parameters = option(
        {},
        METHOD,
        "KEY=VALUE",
        "A method's parameter, as in mu=0.1 or fedprox.mu=0.1. Also takes one method's own "
        "training options, as in scaffold.lr=0.05.",
    )

    rounds: PositiveInt | None = option(
        None, TRAINING, "N", "Rounds to train. Default: the method's own, usually 50."
    )
    budget_bytes: Amount | None = option(
        None, TRAINING, "SIZE", "Train until this much is sent, both ways together, as in 500MB."
    )
    budget_gradients: Amount | None = option(
        None, TRAINING, "N", "Train until this many per-sample gradients are spent, as in 2M."
    )
    epochs: PositiveInt = option(1, TRAINING, "N", "Passes over a client's rows in a round.")
    steps: PositiveInt | None = option(None, TRAINING, "N", "Local steps, in place of epochs.")
    batch_size: PositiveInt = option(32, TRAINING, "N", "Rows in a step.")
    optimizer: Literal["sgd", "adam", "amsgrad"] = option(
        "sgd", TRAINING, "sgd|adam|amsgrad", "The optimiser."
    )
    lr: PositiveFloat | None = option(
        None, TRAINING, "RATE", "The learning rate. Default: 0.01 for SGD, 0.001 for Adam."
    )
    lr_decay: PositiveFloat = option(1.0, TRAINING, "FACTOR", "Multiplies the rate each round.")
    momentum: float = option(0.9, TRAINING, "FACTOR", "SGD's momentum.", ge=0, lt=1)
    eps: PositiveFloat = option(1e-8, TRAINING, "NUMBER", "Adam's epsilon.")
    weight_decay: NonNegativeFloat = option(0.0, TRAINING, "FACTOR", "The L2 penalty.")
    weighting: Literal["samples", "uniform"] = option(
        "samples", TRAINING, "samples|uniform", "How clients count in an average."
    )
    augment: bool = option(False, TRAINING, "", "Augment training images.")
    augmentation: Names = option(
        [],
        TRAINING,
        "A,B",
        "Steps for --augment: crop, reflect-crop, flip, tilt. Default: the data set's own.",
    )
    eval_every: NonNegativeInt = option(
        1, TRAINING, "N", "Rounds between evaluations; 0 for the last round only."
    )
    checkpoint_every: PositiveInt | None = option(
        None, TRAINING, "N", "Rounds between checkpoints. Default: by time."
    )

    engine: Literal["auto", "serial"] = option(
        "auto", ENGINE, "auto|serial", "The tuned engine, or the plain reference."
    )
    workers: PositiveInt | None = option(None, ENGINE, "N", "Cores to use. Default: all.")
    device: Literal["auto", "cpu", "cuda", "mps"] = option(
        "auto", ENGINE, "auto|cpu|cuda|mps", "Where to compute."
    )
    precision: Literal["fp32", "bf16"] = option(
        "fp32", ENGINE, "fp32|bf16", "bf16 lowers the precision of the passes, not of the weights."
    )

    @field_validator(
        "norm", "optimizer", "weighting", "engine", "device", "precision", mode="before"
    )
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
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


_PARTITION_HELP = (
    "How rows are dealt, such as iid, dirichlet:0.1 or classes:2+noise:0.1. Default: natural "
    "where the data has sites, else dirichlet:0.5."
)


class RunConfig(Options):
    method: str = option("fedavg", METHOD, "NAME|FILE.py:CLASS", "The method to train.")
    partition: str | None = option(None, SPLIT, "SPEC", _PARTITION_HELP)
    seed: NonNegativeInt = option(0, TRAINING, "N", "Decides the split, the start and all draws.")


class CompareConfig(Options):
    methods: Names = option(
        ["local", "fedavg", "fedprox", "scaffold", "gcfed", "pooled"],
        METHOD,
        "A,B",
        "The methods to compare: names or FILE.py:CLASS.",
        min_length=1,
    )
    partition: Names = option([], SPLIT, "SPEC", f"{_PARTITION_HELP} Repeat it for several.")
    seeds: Seeds = option([0], TRAINING, "0,1,2", "One run for each seed.", min_length=1)


def merged(stored: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """A config file's options under those given directly."""
    flags = {key: value for key, value in flags.items() if value is not None}
    values = {**stored, **flags}
    if "epochs" in flags and "steps" not in flags:
        values.pop("steps", None)
    if "epochs" in flags and "steps" in flags:
        raise InputError("Local work is given both in epochs and in steps. Keep one.")
    if "method" in flags and flags["method"] != stored.get("method", flags["method"]):
        stored = {**stored, "param": {}}  # they were another method's
    params = [Options.of({"param": source.get("param")}).param for source in (stored, flags)]
    return {**values, "param": params[0] | params[1]}
