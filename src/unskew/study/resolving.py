"""From the options that a user gave to the complete config of each run."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from unskew.core.errors import InputError, listed, unknown
from unskew.data.images import STEPS
from unskew.data.partitions.deal import default_clients
from unskew.data.partitions.spec import parse
from unskew.engines.hardware import pick_device, usable_cores
from unskew.methods.catalogue import configure
from unskew.study.inputs import Inputs, label_of
from unskew.study.options.run import PER_METHOD, Options, RunConfig

DEFAULT_ROUNDS = 50
VALIDATION_FRACTION = 0.2


def resolve_run(config: RunConfig, inputs: Inputs) -> RunConfig:
    """Fill in each open option from the method, the data and the machine."""
    kind, label = inputs.method(config.method), label_of(config.method)
    params = params_by_method(config.param, [config.method], inputs)[config.method]
    own = {key: params.pop(key) for key in PER_METHOD if key in params.keys() - kind.model_fields}
    defaults = {"rounds": DEFAULT_ROUNDS, **kind.defaults}
    if config.budget_gradients or (config.budget_bytes and kind.federated):
        del defaults["rounds"]
    if inputs.schedule is not None:
        defaults["rounds"] = len(inputs.schedule)
    values: dict[str, Any] = {}
    for layer in (defaults, config.given(), own, kind.fixed):
        if "epochs" in layer:
            values.pop("steps", None)
        values |= {key: value for key, value in layer.items() if value is not None}
    config = RunConfig.of(values)
    for key in sorted(own.keys() & kind.fixed.keys()):
        if getattr(RunConfig.of(own), key) != kind.fixed[key]:
            raise InputError(
                f"{label} is defined for {key}={kind.fixed[key]} only. Drop that --param."
            )
    dataset = inputs.dataset
    spec = parse(config.partition or ("natural" if dataset.sites else "dirichlet:0.5"))
    clients = config.clients or default_clients(dataset, spec)
    _check_participation(config, clients, inputs.schedule)
    _check_folds(config, dataset.test is not None)
    validation = config.validation_fraction
    if validation == 0 and kind.needs_validation:
        raise InputError(f"{label} needs validation rows. Raise --validation-fraction above 0.")
    resolved = {
        "param": configure(kind, label, params).model_dump(mode="json", exclude_none=True),
        "partition": str(spec),
        "clients": clients,
        "per_round": config.per_round or (None if inputs.schedule else clients),
        "validation_fraction": validation or VALIDATION_FRACTION * kind.needs_validation,
        "model": inputs.model_name,
        "lr": config.lr or (0.01 if config.optimizer == "sgd" else 0.001),
        "augmentation": _augmentation(config, inputs),
        "device": config.device if config.engine == "dask" else pick_device(config.device),
        "workers": config.workers or usable_cores(),
    }
    return RunConfig.of(config.model_dump() | resolved)


def departures(
    asked: Options, runs: Sequence[RunConfig], swept: Mapping[str, Collection[str]] | None = None
) -> list[str]:
    """Sentences on where a method does not follow the options that were given for all."""
    methods: dict[str, dict[str, None]] = defaultdict(dict)
    stated = asked.model_fields_set | ({"weighting"} if len(runs) > 1 else set())
    for run in runs:
        label = label_of(run.method)
        keys = [k for k in PER_METHOD if k in stated and k not in (swept or {}).get(label, ())]
        values = {k: getattr(run, k) for k in keys if getattr(run, k) != getattr(asked, k)}
        if "steps" in values and run.steps is None:
            values["epochs"] = run.epochs
        if changes := [f"{key}={value}" for key, value in values.items() if value is not None]:
            methods[", ".join(changes)][label] = None
    return [f"Own options of {listed(names, 9)}: {changes}." for changes, names in methods.items()]


def params_by_method(
    params: Mapping[str, Any], methods: Sequence[str], inputs: Inputs
) -> dict[str, dict[str, Any]]:
    """Route `mu` and `fedprox.mu` to the method that they belong to."""
    by_label = {label_of(name).lower(): name for name in methods}
    routed: dict[str, dict[str, Any]] = {name: {} for name in methods}
    for key, value in params.items():
        label, _, field = key.rpartition(".")
        field = field.replace("-", "_")
        if label and label_of(label).lower() not in by_label:
            raise unknown(f"method in --param {key}:", label, by_label)
        owners = [by_label[label_of(label).lower()]] if label else list(methods)
        if len(owners) > 1:
            owners = [name for name in owners if field in inputs.method(name).model_fields]
        if len(owners) != 1:
            example = label_of((owners or methods)[0])
            which = f"fits {listed(map(label_of, owners))}" if owners else "fits no method here"
            raise InputError(f"--param {key} {which}. Name the method, as in {example}.{key}.")
        routed[owners[0]][field] = value
    return routed


def _check_participation(config: RunConfig, clients: int, schedule: list[list[int]] | None) -> None:
    if config.per_round and config.per_round > clients:
        raise InputError(f"--per-round {config.per_round} exceeds the {clients} clients. Lower it.")
    if schedule is None:
        return
    if len(schedule) < (config.rounds or 0):
        raise InputError(
            f"The schedule has {len(schedule)} rounds, not {config.rounds}. Lower --rounds or "
            "extend it."
        )
    if (highest := max(map(max, schedule))) >= clients:
        raise InputError(
            f"The schedule names client {highest}, and the clients are 0 to {clients - 1}. Correct "
            "it or raise --clients."
        )


def _check_folds(config: RunConfig, has_test_set: bool) -> None:
    if config.folds and has_test_set:
        raise InputError("--folds is for data without a test set, and this has one. Drop it.")
    if config.fold >= (config.folds or 1):
        raise InputError(
            f"--fold {config.fold} needs --folds {config.fold + 1} or more: folds count from 0."
        )


def _augmentation(config: RunConfig, inputs: Inputs) -> list[str]:
    if not config.augment:
        if config.augmentation and "augment" not in config.model_fields_set:
            raise InputError("--augmentation chooses the steps of --augment. Add --augment.")
        return []
    if not inputs.dataset.is_images:
        raise InputError(
            f"--augment is for images, and these rows have shape {inputs.dataset.input_shape}. "
            "Drop it, or give (channels, height, width) inputs."
        )
    for step in config.augmentation:
        if step not in STEPS:
            raise unknown("augmentation", step, STEPS)
    return config.augmentation or inputs.dataset.augmentation.split(",")
