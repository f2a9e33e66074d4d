"""The options of a run. The commands' flags are made from these fields."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from unskew.core.errors import InputError
from unskew.data.splits.partitions.spec import OWN_FUNCTION
from unskew.options.data import DataOptions
from unskew.options.fields import (
    ENGINE,
    METHOD,
    MODEL,
    SPLIT,
    TRAINING,
    Amount,
    Names,
    Parameters,
    Scope,
    Seeds,
    option,
)
from unskew.options.functions import FunctionOptions
from unskew.options.privacy import PrivacyOptions
from unskew.options.sites import SiteOptions
from unskew.options.threshold import parse_threshold

LOCAL_TRAINING = Scope.PER_METHOD | Scope.SHARED | Scope.EPSILON


class Options(DataOptions, SiteOptions, PrivacyOptions, FunctionOptions):
    """What runs and comparisons have in common."""

    model: str | None = option(
        None,
        MODEL,
        "NAME|FILE.py:FUNC",
        "A built-in model, or FUNC(input_shape, num_classes). Default: one that suits the data.",
        Scope.CONDITION | Scope.EPSILON | Scope.DIAGNOSE | Scope.CODE,
    )
    clients: PositiveInt | None = option(
        None,
        SPLIT,
        "N",
        "How many clients. Default: the data's sites, or 10.",
        Scope.CONDITION | Scope.EPSILON | Scope.DIAGNOSE | Scope.SIMULATION,
    )
    per_round: PositiveInt | None = option(
        None,
        SPLIT,
        "K",
        "Clients in a round. Default: all.",
        Scope.CONDITION | Scope.SHARED | Scope.EPSILON,
    )
    min_size: PositiveInt = option(
        1,
        SPLIT,
        "M",
        "Fewest rows that a client may be given.",
        Scope.EPSILON | Scope.DIAGNOSE | Scope.SIMULATION,
    )
    schedule: str | None = option(
        None,
        SPLIT,
        "FILE",
        "A JSON list of each round's client numbers, from 0.",
        Scope.EPSILON | Scope.PATH,
    )
    test_fraction: float = option(
        0.2,
        SPLIT,
        "SHARE",
        "Held out at each site when there is no test set. 0 trains on all rows.",
        Scope.EPSILON | Scope.DIAGNOSE,
        ge=0,
        lt=1,
    )
    folds: int | None = option(
        None,
        SPLIT,
        "K",
        "Cross-validate: each site's rows are cut into K test folds.",
        Scope.EPSILON,
        ge=2,
    )
    validation_fraction: float | None = option(
        None,
        SPLIT,
        "SHARE",
        "Held out for validation. Default: none unless needed.",
        Scope.EPSILON | Scope.DIAGNOSE,
        ge=0,
        lt=1,
    )

    norm: Literal["none", "batch", "group"] | None = option(
        None,
        MODEL,
        "none|batch|group",
        "The norm layers, where the model has a choice.",
        Scope.SHARED | Scope.EPSILON | Scope.DIAGNOSE,
    )
    dropout: float | None = option(
        None,
        MODEL,
        "SHARE",
        "The dropout rate, where the model has a choice.",
        Scope.SHARED | Scope.EPSILON | Scope.DIAGNOSE,
        ge=0,
        lt=1,
    )
    init: str | None = option(
        None,
        MODEL,
        "FILE",
        "Starting weights: .safetensors or .npz.",
        Scope.EPSILON | Scope.DIAGNOSE | Scope.PATH,
    )
    init_schema: bool = option(
        True,
        MODEL,
        "",
        "Encode the rows as the --init model was trained to read them. Default: on.",
        Scope.EPSILON | Scope.DIAGNOSE,
    )
    threshold: Annotated[float | str, BeforeValidator(parse_threshold)] | None = option(
        None,
        MODEL,
        "P|sensitivity:S",
        "With two classes, the probability from which the second is predicted, or a sensitivity to "
        "reach. Default: the best sensitivity plus specificity on validation rows; without any, 0.5.",
        Scope.EPSILON,
    )

    param: Parameters = option(
        {},
        METHOD,
        "KEY=VALUE",
        "A method's parameter, as in mu=0.1 or fedprox.mu=0.1. Also takes one method's own "
        "training options, as in scaffold.lr=0.05.",
        Scope.SHARED | Scope.EPSILON,
    )

    rounds: PositiveInt | None = option(
        None,
        TRAINING,
        "N",
        "Rounds to train. Default: see --converge; else usually 50.",
        LOCAL_TRAINING,
    )
    converge: bool = option(
        False,
        TRAINING,
        "",
        "Choose the rounds, and the rate unless given, on validation rows. Default: on, unless "
        "rounds, epochs, steps or a budget is given.",
    )
    budget_bytes: Amount | None = option(
        None, TRAINING, "SIZE", "Train until this much is sent, both ways together, as in 500MB."
    )
    budget_gradients: Amount | None = option(
        None, TRAINING, "N", "Train until this many per-sample gradients are spent, as in 2M."
    )
    epochs: PositiveInt | None = option(
        None,
        TRAINING,
        "N",
        "Passes over a client's rows in a round. Default: 1, or at least 20 steps with --converge.",
        LOCAL_TRAINING,
    )
    steps: PositiveInt | None = option(
        None, TRAINING, "N", "Local steps, in place of epochs.", LOCAL_TRAINING
    )
    batch_size: PositiveInt = option(
        32, TRAINING, "N", "Rows in a step.", LOCAL_TRAINING | Scope.DIAGNOSE
    )
    optimizer: Literal["sgd", "adam", "adamw", "amsgrad"] = option(
        "sgd", TRAINING, "sgd|adam|adamw|amsgrad", "The optimiser.", LOCAL_TRAINING | Scope.DIAGNOSE
    )
    lr: PositiveFloat | None = option(
        None,
        TRAINING,
        "RATE",
        "The learning rate. Default: see --converge; else 0.01, or 0.001 for Adam.",
        LOCAL_TRAINING | Scope.DIAGNOSE,
    )
    lr_decay: PositiveFloat = option(
        1.0, TRAINING, "FACTOR", "Multiplies the rate each round.", LOCAL_TRAINING
    )
    lr_schedule: Literal["constant", "cosine"] = option(
        "constant",
        TRAINING,
        "constant|cosine",
        "cosine lowers the rate towards 0 over the rounds.",
        LOCAL_TRAINING,
    )
    lr_halvings: Seeds = option(
        [], TRAINING, "A,B", "Rounds after which the rate is halved.", Scope.SHARED | Scope.EPSILON
    )
    momentum: float = option(
        0.9, TRAINING, "FACTOR", "SGD's momentum.", LOCAL_TRAINING | Scope.DIAGNOSE, ge=0, lt=1
    )
    eps: PositiveFloat = option(1e-8, TRAINING, "NUMBER", "Adam's epsilon.", LOCAL_TRAINING)
    weight_decay: NonNegativeFloat = option(
        0.0, TRAINING, "FACTOR", "The L2 penalty, or AdamW's decoupled decay.", LOCAL_TRAINING
    )
    weighting: Literal["samples", "uniform"] = option(
        "samples", TRAINING, "samples|uniform", "How clients count in an average.", LOCAL_TRAINING
    )
    augment: bool = option(
        False, TRAINING, "", "Augment training images.", Scope.SHARED | Scope.EPSILON
    )
    augmentation: Names = option(
        [],
        TRAINING,
        "A,B",
        "Steps for --augment: crop, reflect-crop, flip, vertical-flip, tilt. Default: the data's own.",
        Scope.SHARED | Scope.EPSILON,
    )
    eval_every: NonNegativeInt = option(
        1, TRAINING, "N", "Rounds between evaluations; 0 for the last round only.", Scope.EPSILON
    )
    last_rounds: PositiveInt | None = option(
        None,
        TRAINING,
        "K",
        "Rank and choose by the mean score of the last K rounds. Default: 1.",
        Scope.EPSILON,
    )
    target: float | None = option(
        None,
        TRAINING,
        "SCORE",
        "Also give the rounds and bytes to this test accuracy (as in 0.8), RMSE or C index.",
        Scope.EPSILON,
    )
    checkpoint_every: PositiveInt | None = option(
        None,
        TRAINING,
        "N",
        "Rounds between checkpoints. Default: by time.",
        Scope.EPSILON | Scope.FREE,
    )
    track: Names = option(
        [],
        TRAINING,
        "wandb,tensorboard",
        "Also log each round to these trackers. Default: none.",
        Scope.EPSILON | Scope.FREE,
    )

    engine: Literal["auto", "serial", "dask", "sites"] = option(
        "auto",
        ENGINE,
        "auto|serial|dask",
        "The tuned engine, the plain reference, or a cluster.",
        Scope.EPSILON | Scope.DIAGNOSE,
    )
    scheduler: str | None = option(
        None,
        ENGINE,
        "ADDRESS",
        "The Dask scheduler for --engine dask. Default: a local cluster.",
        Scope.EPSILON | Scope.DIAGNOSE | Scope.FREE,
    )
    workers: PositiveInt | None = option(
        None,
        ENGINE,
        "N",
        "Cores to use. Default: all.",
        Scope.EPSILON | Scope.DIAGNOSE | Scope.HARDWARE,
    )
    device: Literal["auto", "cpu", "cuda", "mps"] = option(
        "auto",
        ENGINE,
        "auto|cpu|cuda|mps",
        "Where to compute.",
        Scope.EPSILON | Scope.DIAGNOSE | Scope.HARDWARE,
    )
    precision: Literal["fp32", "bf16"] = option(
        "fp32",
        ENGINE,
        "fp32|bf16",
        "bf16 lowers the precision of the passes, not of the weights.",
        Scope.SHARED | Scope.EPSILON,
    )
    replay: bool = option(
        True,
        ENGINE,
        "",
        "Run small models' steps as compiled code, which rounds differently. Default: on.",
        Scope.EPSILON,
    )
    preload: bool = option(
        False,
        ENGINE,
        "",
        "Read a torch data set into memory once, with one draw of any augmentation.",
        Scope.EPSILON | Scope.DIAGNOSE,
    )

    @property
    def disturbs(self) -> bool:
        """Whether inputs that are whole numbers would not stay so."""
        return self.normalize or self.augment

    @property
    def own_partitions(self) -> list[str]:
        """The user's functions among the partitions of a run or a comparison."""
        given = getattr(self, "partition", None) or []
        found = map(OWN_FUNCTION.fullmatch, [given] if isinstance(given, str) else given)
        return [own["function"] for own in found if own]

    @model_validator(mode="after")
    def _simulated(self) -> Self:
        given = [
            key for key in ("last_rounds", *FunctionOptions.model_fields) if getattr(self, key)
        ]
        given += ["partition FILE.py:FUNC"] * bool(self.own_partitions)
        if given and self.engine == "sites":
            flag = given[0].replace("_", "-")
            raise InputError(f"--{flag} is for simulations. Drop it at real sites.")
        return self

    @field_validator(
        "norm",
        "optimizer",
        "lr_schedule",
        "weighting",
        "engine",
        "device",
        "precision",
        mode="before",
    )
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value


PER_METHOD = Options.within(Scope.PER_METHOD)
PARTITION_HELP = (
    "How rows are partitioned, such as iid, dirichlet:0.1 or classes:2+noise:0.1, or by "
    "FILE.py:FUNC. Default: natural where the data has sites, else dirichlet:0.5."
)


class RunConfig(Options):
    method: str = option(
        "fedavg", METHOD, "NAME|FILE.py:CLASS", "The method to train.", Scope.EPSILON | Scope.CODE
    )
    name: str | None = option(
        None, METHOD, "TEXT", "What the results call the method.", Scope.EPSILON
    )
    partition: str | None = option(
        None, SPLIT, "SPEC", PARTITION_HELP, Scope.EPSILON | Scope.DIAGNOSE | Scope.SIMULATION
    )
    fold: NonNegativeInt = option(
        0, SPLIT, "N", "With --folds, the one to test on, from 0.", Scope.EPSILON
    )
    without_site: str | None = option(
        None,
        SPLIT,
        "NAME",
        "Leave out this site's rows, as --leave-site-out does for each.",
        Scope.EPSILON,
    )
    seed: NonNegativeInt = option(
        0,
        TRAINING,
        "N",
        "Decides the split, the start and all draws.",
        Scope.SHARED | Scope.EPSILON | Scope.DIAGNOSE,
    )

    @model_validator(mode="after")
    def _all_real_sites(self) -> Self:
        if self.without_site is not None and self.engine == "sites":
            raise InputError("--without-site is for simulations. Serve the other sites instead.")
        return self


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
        values["name"] = flags.get("name")
    params = [Options.of({"param": source.get("param")}).param for source in (stored, flags)]
    return {**values, "param": params[0] | params[1]}
