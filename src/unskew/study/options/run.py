"""The options of a run. The commands' flags are made from these fields."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from unskew.core.errors import InputError
from unskew.study.options.data import DataOptions
from unskew.study.options.fields import (
    ENGINE,
    METHOD,
    MODEL,
    SPLIT,
    TRAINING,
    Amount,
    Names,
    Parameters,
    Seeds,
    option,
)
from unskew.study.options.sites import SiteOptions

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


class Options(DataOptions, SiteOptions):
    """What runs and comparisons have in common."""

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
    folds: int | None = option(
        None, SPLIT, "K", "Cross-validate: each site's rows are cut into K test folds.", ge=2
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
    lr_halvings: Seeds = option([], TRAINING, "A,B", "Rounds after which the rate is halved.")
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
    track: Names = option(
        [], TRAINING, "wandb,tensorboard", "Also log each round to these trackers. Default: none."
    )

    engine: Literal["auto", "serial", "dask", "sites"] = option(
        "auto", ENGINE, "auto|serial|dask", "The tuned engine, the plain reference, or a cluster."
    )
    scheduler: str | None = option(
        None, ENGINE, "ADDRESS", "The Dask scheduler for --engine dask. Default: a local cluster."
    )
    workers: PositiveInt | None = option(None, ENGINE, "N", "Cores to use. Default: all.")
    device: Literal["auto", "cpu", "cuda", "mps"] = option(
        "auto", ENGINE, "auto|cpu|cuda|mps", "Where to compute."
    )
    precision: Literal["fp32", "bf16"] = option(
        "fp32", ENGINE, "fp32|bf16", "bf16 lowers the precision of the passes, not of the weights."
    )

    @property
    def disturbs(self) -> bool:
        """Whether inputs that are whole numbers would not stay so."""
        return self.normalize or self.augment

    @field_validator(
        "norm", "optimizer", "weighting", "engine", "device", "precision", mode="before"
    )
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value


PARTITION_HELP = (
    "How rows are dealt, such as iid, dirichlet:0.1 or classes:2+noise:0.1. Default: natural "
    "where the data has sites, else dirichlet:0.5."
)


class RunConfig(Options):
    method: str = option("fedavg", METHOD, "NAME|FILE.py:CLASS", "The method to train.")
    partition: str | None = option(None, SPLIT, "SPEC", PARTITION_HELP)
    fold: NonNegativeInt = option(0, SPLIT, "N", "With --folds, the one to test on, from 0.")
    seed: NonNegativeInt = option(0, TRAINING, "N", "Decides the split, the start and all draws.")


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
