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
        Scope.CONDITION | Scope.EPSILON | Scope.DIAGNOSE | Scope.CODE,
    )
    """A built-in model, or FUNC(input_shape, num_classes). Default: one that suits the data."""
    clients: PositiveInt | None = option(
        None, SPLIT, "N", Scope.CONDITION | Scope.EPSILON | Scope.DIAGNOSE | Scope.SIMULATION
    )
    """How many clients. Default: the data's sites, or 10."""
    per_round: PositiveInt | None = option(
        None, SPLIT, "K", Scope.CONDITION | Scope.SHARED | Scope.EPSILON
    )
    """Clients in a round. Default: all."""
    min_size: PositiveInt = option(1, SPLIT, "M", Scope.EPSILON | Scope.DIAGNOSE | Scope.SIMULATION)
    """Fewest rows that a client may be given."""
    schedule: str | None = option(None, SPLIT, "FILE", Scope.EPSILON | Scope.PATH)
    """A JSON list of each round's client numbers, from 0."""
    test_fraction: float = option(0.2, SPLIT, "SHARE", Scope.EPSILON | Scope.DIAGNOSE, ge=0, lt=1)
    """Held out at each site when there is no test set. 0 trains on all rows."""
    folds: int | None = option(None, SPLIT, "K", Scope.EPSILON, ge=2)
    """Cross-validate: each site's rows are cut into K test folds."""
    validation_fraction: float | None = option(
        None, SPLIT, "SHARE", Scope.EPSILON | Scope.DIAGNOSE, ge=0, lt=1
    )
    """Held out for validation. Default: none unless needed."""

    norm: Literal["none", "batch", "group"] | None = option(
        None, MODEL, "none|batch|group", Scope.SHARED | Scope.EPSILON | Scope.DIAGNOSE
    )
    """The norm layers, where the model has a choice."""
    dropout: float | None = option(
        None, MODEL, "SHARE", Scope.SHARED | Scope.EPSILON | Scope.DIAGNOSE, ge=0, lt=1
    )
    """The dropout rate, where the model has a choice."""
    init: str | None = option(None, MODEL, "FILE", Scope.EPSILON | Scope.DIAGNOSE | Scope.PATH)
    """Starting weights: .safetensors or .npz."""
    init_schema: bool = option(True, MODEL, "", Scope.EPSILON | Scope.DIAGNOSE)
    """Encode the rows as the --init model was trained to read them. Default: on."""
    threshold: Annotated[float | str, BeforeValidator(parse_threshold)] | None = option(
        None, MODEL, "P|sensitivity:S", Scope.EPSILON
    )
    """With two classes, the probability from which the second is predicted, or a sensitivity to
    reach. Default: the best sensitivity plus specificity on validation rows; without any, 0.5."""

    param: Parameters = option({}, METHOD, "KEY=VALUE", Scope.SHARED | Scope.EPSILON)
    """A method's parameter, as in mu=0.1 or fedprox.mu=0.1. Also takes one method's own training
    options, as in scaffold.lr=0.05."""

    rounds: PositiveInt | None = option(None, TRAINING, "N", LOCAL_TRAINING)
    """Rounds to train. Default: see --converge; else usually 50."""
    converge: bool = option(False, TRAINING, "")
    """Choose the rounds on validation rows, and the learning rate and the method's main parameter
    unless given. Default: on, unless rounds, epochs, steps or a budget is given."""
    budget_bytes: Amount | None = option(None, TRAINING, "SIZE")
    """Train until this much is sent, both ways together, as in 500MB."""
    budget_gradients: Amount | None = option(None, TRAINING, "N")
    """Train until this many per-sample gradients are spent, as in 2M."""
    epochs: PositiveInt | None = option(None, TRAINING, "N", LOCAL_TRAINING)
    """Passes over a client's rows in a round. Default: 1, or at least 20 steps with --converge."""
    steps: PositiveInt | None = option(None, TRAINING, "N", LOCAL_TRAINING)
    """Local steps, in place of epochs."""
    batch_size: PositiveInt = option(32, TRAINING, "N", LOCAL_TRAINING | Scope.DIAGNOSE)
    """Rows in a step."""
    optimizer: Literal["sgd", "adam", "adamw", "amsgrad"] = option(
        "sgd", TRAINING, "sgd|adam|adamw|amsgrad", LOCAL_TRAINING | Scope.DIAGNOSE
    )
    """The optimiser."""
    lr: PositiveFloat | None = option(None, TRAINING, "RATE", LOCAL_TRAINING | Scope.DIAGNOSE)
    """The learning rate. Default: see --converge; else 0.01, or 0.001 for Adam."""
    lr_decay: PositiveFloat = option(1.0, TRAINING, "FACTOR", LOCAL_TRAINING)
    """Multiplies the rate each round."""
    lr_schedule: Literal["constant", "cosine"] = option(
        "constant", TRAINING, "constant|cosine", LOCAL_TRAINING
    )
    """cosine lowers the rate towards 0 over the rounds."""
    lr_halvings: Seeds = option([], TRAINING, "A,B", Scope.SHARED | Scope.EPSILON)
    """Rounds after which the rate is halved."""
    momentum: float = option(0.9, TRAINING, "FACTOR", LOCAL_TRAINING | Scope.DIAGNOSE, ge=0, lt=1)
    """SGD's momentum."""
    eps: PositiveFloat = option(1e-8, TRAINING, "NUMBER", LOCAL_TRAINING)
    """Adam's epsilon."""
    weight_decay: NonNegativeFloat = option(0.0, TRAINING, "FACTOR", LOCAL_TRAINING)
    """The L2 penalty, or AdamW's decoupled decay."""
    weighting: Literal["samples", "uniform"] = option(
        "samples", TRAINING, "samples|uniform", LOCAL_TRAINING
    )
    """How clients count in an average."""
    augment: bool = option(False, TRAINING, "", Scope.SHARED | Scope.EPSILON)
    """Augment training images."""
    augmentation: Names = option([], TRAINING, "A,B", Scope.SHARED | Scope.EPSILON)
    """Steps for --augment: crop, reflect-crop, flip, vertical-flip, tilt. Default: the data's
    own."""
    eval_every: NonNegativeInt = option(1, TRAINING, "N", Scope.EPSILON)
    """Rounds between evaluations; 0 for the last round only, the default with --mailbox."""
    last_rounds: PositiveInt | None = option(None, TRAINING, "K", Scope.EPSILON)
    """Rank and choose by the mean score of the last K rounds. Default: 1."""
    target: float | None = option(None, TRAINING, "SCORE", Scope.EPSILON)
    """Also give the rounds and bytes to this test accuracy (as in 0.8), RMSE or C index."""
    subgroups: Names = option([], TRAINING, "A,B", Scope.FREE | Scope.SHARED)
    """Also report the model's scores within the levels of these columns. It can be added to a
    finished run."""
    checkpoint_every: PositiveInt | None = option(None, TRAINING, "N", Scope.EPSILON | Scope.FREE)
    """Rounds between checkpoints. Default: by time."""
    track: Names = option([], TRAINING, "wandb,tensorboard", Scope.EPSILON | Scope.FREE)
    """Also log each round to these trackers. Default: none."""

    engine: Literal["auto", "serial", "dask", "sites"] = option(
        "auto", ENGINE, "auto|serial|dask", Scope.EPSILON | Scope.DIAGNOSE
    )
    """The tuned engine, the plain reference, or a cluster."""
    scheduler: str | None = option(
        None, ENGINE, "ADDRESS", Scope.EPSILON | Scope.DIAGNOSE | Scope.FREE
    )
    """The Dask scheduler for --engine dask. Default: a local cluster."""
    workers: PositiveInt | None = option(
        None, ENGINE, "N", Scope.EPSILON | Scope.DIAGNOSE | Scope.HARDWARE
    )
    """Cores to use. Default: all."""
    device: Literal["auto", "cpu", "cuda", "mps"] = option(
        "auto", ENGINE, "auto|cpu|cuda|mps", Scope.EPSILON | Scope.DIAGNOSE | Scope.HARDWARE
    )
    """Where to compute."""
    precision: Literal["fp32", "bf16"] = option(
        "fp32", ENGINE, "fp32|bf16", Scope.SHARED | Scope.EPSILON
    )
    """bf16 lowers the precision of the passes, not of the weights."""
    replay: bool = option(True, ENGINE, "", Scope.EPSILON)
    """Replay recorded steps: small models' as compiled code, which rounds differently, and on CUDA
    as graphs. Default: on."""
    preload: bool = option(False, ENGINE, "", Scope.EPSILON | Scope.DIAGNOSE)
    """Read a torch data set into memory once, with one draw of any augmentation."""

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
        if self.own_partitions:
            given.append("partition FILE.py:FUNC")
        if given and self.engine == "sites":
            flag = given[0].replace("_", "-")
            raise InputError(f"--{flag} is for simulations. Drop it at real sites.")
        return self

    @model_validator(mode="after")
    def _subgroups_without_noise(self) -> Self:
        if self.subgroups and self.epsilon:
            raise InputError(
                "--epsilon rules out --subgroups, whose scores would have no noise. Drop it. Each "
                "site can score the model on its own rows, with `unskew evaluate --subgroups`."
            )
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
    method: str = option("fedavg", METHOD, "NAME|FILE.py:CLASS", Scope.EPSILON | Scope.CODE)
    """The method to train."""
    name: str | None = option(None, METHOD, "TEXT", Scope.EPSILON)
    """What the results call the method."""
    partition: str | None = option(
        None,
        SPLIT,
        "SPEC",
        Scope.EPSILON | Scope.DIAGNOSE | Scope.SIMULATION,
        description=PARTITION_HELP,
    )
    fold: NonNegativeInt = option(0, SPLIT, "N", Scope.EPSILON)
    """With --folds, the one to test on, from 0."""
    without_site: str | None = option(None, SPLIT, "NAME", Scope.EPSILON)
    """Leave out this site's rows, as --leave-site-out does for each."""
    seed: NonNegativeInt = option(0, TRAINING, "N", Scope.SHARED | Scope.EPSILON | Scope.DIAGNOSE)
    """Decides the split, the start and all draws."""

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
