"""From the options of a comparison to the list of its runs."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from unskew.core.errors import InputError
from unskew.data.partitions.spec import parse
from unskew.methods.yardsticks import PATIENCE, STRONG_ALONE, Local, Pooled
from unskew.study import folders
from unskew.study.comparison.sweeps import grid, swept_params
from unskew.study.inputs import Inputs, label_of
from unskew.study.options.compare import CompareConfig
from unskew.study.options.run import RunConfig
from unskew.study.resolving import VALIDATION_FRACTION, departures, params_by_method, resolve_run
from unskew.study.summary import ComparisonSummary, PlannedRun, Role

FOLDS = 5
SMALL_SITE = 500  # rows, of which a single hold-out would test only a hundred
MOST_RUNS = 20_000

Variant = tuple[dict[str, Any], RunConfig]  # a method's swept values, and a run with them


def plan(
    config: CompareConfig, inputs: Inputs, earlier: Sequence[PlannedRun] = ()
) -> ComparisonSummary:
    """Every run, with those on one split as neighbours. `earlier` runs keep splits and folders."""
    partitions = [str(parse(text)) for text in config.partition]
    labels = [label_of(name).lower() for name in config.methods]
    for option, items in (("methods", labels), ("partition", partitions), ("seeds", config.seeds)):
        if repeated := [item for place, item in enumerate(items) if item in items[:place]]:
            hint = " To set two of its settings side by side, give one a subclass of its own."
            raise InputError(
                f"--{option} has {repeated[0]} twice. Give each once.{hint * (option == 'methods')}"
            )
    config = _with_held_out_rows(config, inputs, earlier)
    runs, folds = [], config.folds or 1
    for partition in partitions or [""]:
        variants = [
            v for name in config.methods for v in _variants(config, name, partition, inputs)
        ]
        _check_count(len(variants) * max(len(partitions), 1) * len(config.seeds) * folds)
        for seed, fold, (setting, run) in product(config.seeds, range(folds), variants):
            planned = PlannedRun(
                folder="",
                method=label_of(run.method),
                role=_role(run.method, inputs),
                partition=run.partition or "",
                seed=seed,
                fold=fold if folds > 1 else None,
                setting=setting,
                config=run.model_dump() | {"seed": seed, "fold": fold},
            )
            runs.append(planned)
    _name_folders(runs, earlier)
    return ComparisonSummary(
        runs=runs,
        config=config.given(),
        separate_test=inputs.dataset.test is not None,
        notes=departures(config, [RunConfig.of(run.config) for run in runs], _swept_keys(runs)),
    )


def _role(method: str, inputs: Inputs) -> Role:
    kind = inputs.method(method)
    return "alone" if kind is Local else "federated" if kind.federated else "ceiling"


def _with_held_out_rows(
    config: CompareConfig, inputs: Inputs, earlier: Sequence[PlannedRun]
) -> CompareConfig:
    """Settle the folds and the validation rows, which all the methods share."""
    params = params_by_method(config.param, config.methods, inputs)
    sweeps = any(
        len(values) > 1
        for name in config.methods
        for values in (config.swept | swept_params(inputs.method(name), params[name])).values()
    )
    if sweeps and config.validation_fraction == 0:
        raise InputError("A sweep chooses on validation rows. Raise --validation-fraction above 0.")
    needed = sweeps or any(inputs.method(name).needs_validation for name in config.methods)
    verdicts = {"alone", "federated"} <= {_role(name, inputs) for name in config.methods}
    held_out = inputs.dataset.test is None
    settled: dict[str, Any] = {}
    if needed or (verdicts and held_out) or "methods" not in config.model_fields_set:
        settled["validation_fraction"] = VALIDATION_FRACTION
    if verdicts and held_out and _has_small_sites(config, inputs):
        settled["folds"] = FOLDS
    if earlier:  # so that a method can be added to them
        before = RunConfig.of(earlier[0].config)
        if "folds" in settled or before.folds:
            settled["folds"] = before.folds or 1
        if before.validation_fraction or ("validation_fraction" in settled and not needed):
            settled["validation_fraction"] = before.validation_fraction
    return CompareConfig.of(settled | config.given())


def _has_small_sites(config: CompareConfig, inputs: Inputs) -> bool:
    """Whether the data's own sites call for cross-validation. Dealt clients take more seeds."""
    site = inputs.dataset.train.site
    natural = all(parse(text).kind == "natural" for text in config.partition)
    if site is None or not natural or "test_fraction" in config.model_fields_set:
        return False
    sizes = np.bincount(site)
    few = (config.clients or len(sizes)) == len(sizes) <= 50  # many sites are read as a crowd
    return bool(few and sizes.min() < SMALL_SITE and sizes.max() >= FOLDS)


def _variants(config: CompareConfig, name: str, partition: str, inputs: Inputs) -> list[Variant]:
    kind = inputs.method(name)
    params = params_by_method(config.param, config.methods, inputs)[name]
    if kind is Local:
        params = STRONG_ALONE | ({} if config.budget_gradients else {"patience": PATIENCE}) | params
    if kind is Pooled:  # so that over-fitting does not lower the ceiling
        params = {"keep_best": True} | params
    shared = {k: v for k, v in config.given().items() if k in RunConfig.model_fields}
    shared |= {"method": name, "partition": partition}
    if config.folds == 1:
        del shared["folds"]
    # A rate meant for SGD would wreck a method that brings Adam along.
    brings_optimiser = ["optimizer" in inputs.method(other).defaults for other in config.methods]
    if "optimizer" in kind.defaults and "optimizer" not in shared and not all(brings_optimiser):
        shared.pop("lr", None)
    options = grid({key: values for key, values in config.swept.items() if key in shared})
    own = grid(swept_params(kind, params))
    _check_count(len(options) * len(own))
    runs: dict[str, RunConfig] = {}
    for option, param in product(options, own):
        run = resolve_run(RunConfig.of(shared | option | {"param": params | param}), inputs)
        runs[run.model_dump_json()] = run  # a method may fix a swept option, and so repeat a run
    values = [run.model_dump() | run.param for run in runs.values()]
    varied = [k for k in {**options[0], **own[0]} if any(v[k] != values[0][k] for v in values)]
    return [({k: v[k] for k in varied}, run) for v, run in zip(values, runs.values(), strict=True)]


def _swept_keys(runs: Sequence[PlannedRun]) -> dict[str, list[str]]:
    return {run.method: list(run.setting) for run in runs}


def _check_count(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(
            f"This comparison has at least {runs:,} runs, and the limit is {MOST_RUNS:,}. Sweep "
            "fewer values, or use fewer seeds or folds."
        )


def _name_folders(runs: Sequence[PlannedRun], earlier: Sequence[PlannedRun]) -> None:
    def name(run: PlannedRun) -> str:
        fold = [] if run.fold is None else [f"fold{run.fold}"]
        setting = [f"{key}={value}" for key, value in run.setting.items()]
        return "_".join([run.method, run.partition, f"seed{run.seed}", *fold, *setting])

    kept = {folders.identity(run.config): run.folder for run in earlier}
    for run, folder in zip(runs, folders.file_names(list(map(name, runs))), strict=True):
        run.folder = kept.get(folders.identity(run.config), folder)
