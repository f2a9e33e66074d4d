"""A finished run's model, built again from its folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import ValidationError
from torch import Tensor

from unskew.core import plugins
from unskew.core.errors import InputError, listed, unknown
from unskew.core.files import file_digest
from unskew.data.names import value_key
from unskew.data.schema.schema import Schema
from unskew.models.catalogue import find_model, with_choices
from unskew.models.model import Model
from unskew.study.config_file import IN_MEMORY
from unskew.study.inputs import label_of
from unskew.study.summary import ComparisonSummary, RunSummary, read_summary


@dataclass(frozen=True)
class Trained:
    model: Model
    schema: Schema
    summary: RunSummary
    notes: list[str]


def load_trained(folder: Path, site: str | None, model: Any = None) -> Trained:
    """`model` is a factory or its name, in place of the one that the run names."""
    notes: list[str] = []
    summary = read_summary(folder)
    if isinstance(summary, ComparisonSummary):
        folder = _recommended(folder, summary, notes)
        summary = read_summary(folder)
    if not isinstance(summary, RunSummary):
        raise InputError(
            f"{folder} holds no run or comparison. Give the folder that was its --out."
        )
    if summary.status == "interrupted":
        raise InputError(f"The run in {folder} has not ended. Finish it with `unskew resume`.")
    if summary.status == "diverged":
        notes.append(f"The run in {folder} diverged. This is its last good model.")
    try:
        schema = Schema.from_json(summary.inputs)
    except ValidationError:
        raise InputError(
            f"The schema in {folder / 'summary.json'} is damaged. Restore it."
        ) from None
    file = folder / _model_file(summary, site, folder, notes)
    built = _build(summary, schema, model or _named_model(summary, notes))
    _set_weights(built.net.module, file)
    return Trained(built, schema, summary, notes)


def _recommended(folder: Path, summary: ComparisonSummary, notes: list[str]) -> Path:
    chosen = [recommendation.folder for recommendation in summary.recommendations]
    if len(summary.runs) == 1:
        chosen = [summary.runs[0].folder]
    if len(chosen) != 1:
        runs = listed(str(folder / name) for name in chosen or [r.folder for r in summary.runs])
        raise InputError(f"{folder} recommends no single run. Give the folder of one: {runs}.")
    run = next(run for run in summary.runs if run.folder == chosen[0])
    notes.append(f"Using the recommended method, {run.method}, from {folder / run.folder}.")
    if run.fold is not None:
        notes.append(
            "That is the model of one fold. To train it anew: unskew run "
            f"{folder / 'recommended.toml'}"
        )
    return folder / run.folder


def _model_file(summary: RunSummary, site: str | None, folder: Path, notes: list[str]) -> str:
    files = {entry.name: entry.model_file for entry in summary.sites}
    if site is None:
        if any(files.values()) and not (folder / "model.safetensors").exists():
            raise InputError(
                f"{summary.method} trains a model for each site and none for all. Choose with "
                f"--for-site (site= in Python): {listed(files, 10)}."
            )
        if any(files.values()):
            notes.append("This is the global model. Each site also has its own: see --for-site.")
        return "model.safetensors"
    names = [site] if site in files else [n for n in files if value_key(n) == value_key(site)]
    if not names:
        raise unknown("site", site, files)
    return files[names[0]] or "model.safetensors"


def _named_model(summary: RunSummary, notes: list[str]) -> str:
    name = str(summary.config["model"])
    if name.startswith(IN_MEMORY):
        raise InputError(
            f"The model '{label_of(name)}' was passed from Python, so the folder has only its "
            "weights. Give the function again, with model= or --model FILE.py:FUNC."
        )
    if (file := plugins.file_of(name)) is not None:
        if not file.is_file():
            raise InputError(
                f"The model was defined in {file}, which is gone. Say where it is now, with --model "
                f"FILE.py:{label_of(name)}."
            )
        if file_digest(file) != summary.fingerprints.get("model file"):
            notes.append(f"{file} has changed since the model was trained.")
    return name


def _build(summary: RunSummary, schema: Schema, model: Any) -> Model:
    config = summary.config
    factory = find_model(model) if isinstance(model, str) else model
    if isinstance(factory, torch.nn.Module) or not callable(factory):
        raise InputError("Give model= the function that builds the model, as for training.")
    choices = {key: config.get(key) for key in ("norm", "dropout")}
    disturbed = schema.mean or config.get("augment") or "noise" in summary.partition
    return Model(
        with_choices(factory, label_of(str(config["model"])), **choices),
        lambda dtype: torch.zeros(3, *schema.shape, dtype=dtype),
        len(schema.classes),
        summary.seed,
        whole_numbers=schema.dtype == "int64" and not disturbed,
    )


def _set_weights(module: torch.nn.Module, file: Path) -> None:
    try:
        saved = safetensors.torch.load_file(file)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read the weights in {file} ({error}). Restore the file."
        ) from None
    own = {name: value for name, value in module.state_dict().items() if isinstance(value, Tensor)}
    odd = sorted(own.keys() ^ saved.keys())
    odd += [name for name in own if name in saved and own[name].shape != saved[name].shape]
    if odd:
        raise InputError(
            f"The weights in {file} do not fit the model, at {listed(odd)}. Give the model that was "
            "trained, with --model."
        )
    module.load_state_dict(saved, strict=False)
    module.eval()
