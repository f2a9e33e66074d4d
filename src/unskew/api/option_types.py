"""The keywords of the Python functions, so that an editor completes and checks them.

The option classes in `options` define them, and a test keeps these in step.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

import numpy as np
from torch import Tensor, nn

from unskew.api.arguments import PathLike
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.runs.functions import RoundEnd

T = TypeVar("T")
OneOrMore: TypeAlias = T | Sequence[T]
Swept: TypeAlias = T | Sequence[T] | np.ndarray
Model: TypeAlias = str | Callable[..., nn.Module]
MethodLike: TypeAlias = OneOrMore[str | Method | type[Method]]  # several are composed
Partition: TypeAlias = str | Callable[[np.ndarray, int, np.random.Generator], Any]
Metric: TypeAlias = str | Callable[[Tensor, Tensor], Any]
Optimizer = Literal["sgd", "adam", "adamw", "amsgrad"]
LrSchedule = Literal["constant", "cosine"]
Weighting = Literal["samples", "uniform"]


class _Reading(TypedDict, total=False):
    out: PathLike | None
    data: Any
    label: str | int
    time: str
    event: str
    site: str
    group: str
    drop: OneOrMore[str]
    categorical: OneOrMore[str]
    min_category: int
    missing: OneOrMore[str | float]
    rename: OneOrMore[str] | Mapping[str, str]
    recode: OneOrMore[str] | Mapping[str, Mapping[Any, Any]]
    columns: OneOrMore[str]
    header: int | str
    separator: str
    decimal: Literal["point", "comma"]
    dates: Literal["day-first", "month-first"]
    encoding: str
    sheet: str | int
    min_cell: int


class _Analysis(_Reading, total=False):
    where: str
    schema: PathLike
    results_by_site: bool


class DescribeOptions(_Analysis, total=False):
    by: str
    times: OneOrMore[float]


class EstimateOptions(_Analysis, total=False):
    formula: str
    family: Literal["gaussian", "binomial", "poisson", "quasipoisson"]
    site_effect: Literal["fixed", "random", "none"]
    by_site: bool
    impute: int
    seed: int


class _Everywhere(_Reading, total=False):
    data_dir: PathLike
    test: Any
    label_above: float
    outcome: Literal["classes", "regression", "survival"]
    domain: str
    legacy_values: bool
    normalize: bool
    image_size: int
    min_size: int
    test_fraction: float
    validation_fraction: float
    norm: Literal["none", "batch", "group"]
    dropout: float
    init: PathLike
    init_schema: bool
    preload: bool
    engine: Literal["auto", "serial", "dask", "sites"]
    scheduler: str
    workers: int
    device: Literal["auto", "cpu", "cuda", "mps"]


class _Training(_Everywhere, total=False):
    param: Mapping[str, Any] | OneOrMore[str]
    params: Mapping[str, Any] | OneOrMore[str]
    schedule: PathLike
    folds: int
    threshold: float | str
    subgroups: OneOrMore[str]
    replay: bool
    converge: bool
    budget_bytes: int | str
    budget_gradients: int | str
    lr_halvings: Sequence[int]
    augment: bool
    augmentation: OneOrMore[str]
    eval_every: int
    last_rounds: int
    target: float
    checkpoint_every: int
    track: OneOrMore[str]
    precision: Literal["fp32", "bf16"]
    loss: str | Callable[[Tensor, Tensor], Tensor]
    own_metric: OneOrMore[Metric] | Mapping[str, Metric]
    sampler: str | Callable[[Federation], Iterable[int]]
    callback: str | Callable[[RoundEnd], object]
    secure_aggregation: bool
    results_by_site: bool
    coins_by_position: bool
    delta: float
    clip: float
    privacy_unit: Literal["row", "site"]
    schema: PathLike


class _OneSplit(_Everywhere, total=False):
    partition: Partition
    clients: int
    seed: int
    model: Model
    batch_size: int
    optimizer: Optimizer
    lr: float
    momentum: float


class DiagnoseOptions(_OneSplit, total=False):
    measures: OneOrMore[str]


class RunOptions(_Training, _OneSplit, total=False):
    method: MethodLike
    name: str
    per_round: int
    fold: int
    without_site: str
    rounds: int
    epochs: int
    steps: int
    lr_decay: float
    lr_schedule: LrSchedule
    eps: float
    weight_decay: float
    weighting: Weighting
    epsilon: float


class CompareOptions(_Training, total=False):
    methods: OneOrMore[MethodLike] | Mapping[str, MethodLike]
    baseline: Literal["best", "local"]
    metric: Literal["auto", "accuracy", "balanced_accuracy", "auc", "rmse", "mae", "r2", "c_index"]
    plain_verdicts: bool
    leave_site_out: bool
    seeds: OneOrMore[int]
    partition: OneOrMore[Partition]
    model: OneOrMore[Model]
    clients: Swept[int]
    per_round: Swept[int]
    epsilon: Swept[float]
    rounds: Swept[int]
    epochs: Swept[int]
    steps: Swept[int]
    batch_size: Swept[int]
    optimizer: OneOrMore[Optimizer]
    lr: Swept[float]
    lr_decay: Swept[float]
    lr_schedule: OneOrMore[LrSchedule]
    momentum: Swept[float]
    eps: Swept[float]
    weight_decay: Swept[float]
    weighting: OneOrMore[Weighting]
