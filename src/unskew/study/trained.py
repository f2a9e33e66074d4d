"""A finished run's model, built again from its folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unskew.core import plugins
from unskew.core.errors import InputError, listed, unknown
from unskew.core.fingerprint import code_digest, differ
from unskew.data.names import value_key
from unskew.data.schema.schema import Schema
from unskew.models.catalogue import find_model, with_choices
from unskew.models.model import Model
from unskew.study.inputs import MODEL_CODE, label_of
from unskew.study.model_file import Recipe, read_model
from unskew.study.names import MODEL, SITE
from unskew.study.options.files import IN_MEMORY
from unskew.study.summary import ComparisonSummary, RunSummary, read_summary


@dataclass(frozen=True)
class Trained:
    model: Model
    schema: Schema
    file: Path
    notes: list[str]


def load_trained(path: Path, site: str | None, model: Any = None) -> Trained:
    """`model` is a factory or its name, in place of the one that the run names."""
    notes: list[str] = []
    if (path / SITE).is_file():
        path = _latest_at_site(path, notes)
    summary = read_summary(path)
    if isinstance(summary, ComparisonSummary):
        path = _recommended(path, summary, notes)
        summary = read_summary(path)
    run = summary if isinstance(summary, RunSummary) else None
    file = _lone_file(path, site) if run is None else path / _model_file(run, site, path, notes)
    tensors, schema, recipe = read_model(file)
    built = _build(recipe, schema, model or recipe.model or _own_model(run, file, notes))
    _set_weights(built.net.module, tensors, file)
    return Trained(built, schema, file, notes)


def _latest_at_site(state: Path, notes: list[str]) -> Path:
    models = sorted(state.glob(f"runs/*/{MODEL}"), key=lambda file: file.stat().st_mtime_ns)
    if not models:
        raise InputError(f"No run has ended at the site whose state is {state}. Finish one first.")
    notes.append(f"Using the site's latest model, from {models[-1].parent}.")
    return models[-1].parent


def _lone_file(path: Path, site: str | None) -> Path:
    """A model's file, or the folder in which a real site keeps its result."""
    file = path if path.is_file() else path / MODEL
    if not file.is_file():
        raise InputError(f"{path} holds no run or comparison. Give the folder that was its --out.")
    if site is not None:
        raise InputError(f"{path} holds a single model. Drop --for-site.")
    return file


def _recommended(folder: Path, summary: ComparisonSummary, notes: list[str]) -> Path:
    if summary.status == "interrupted":
        raise InputError(
            f"The comparison in {folder} has not ended. Finish it with `unskew resume`."
        )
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
    if summary.status == "interrupted":
        raise InputError(f"The run in {folder} has not ended. Finish it with `unskew resume`.")
    if summary.status == "diverged":
        notes.append(f"The run in {folder} diverged. This is its last good model.")
    files = {entry.name: entry.model_file for entry in summary.sites}
    personal = summary.test.model == "personal"
    if site is None and not personal:
        return MODEL
    if site is None and (folder / MODEL).exists():
        notes.append("This is the global model. The report's accuracy is that of each site's own.")
        return MODEL
    if personal and not any(files.values()):
        raise InputError("Each real site keeps its own model. Predict from its --state folder.")
    if site is None:
        raise InputError(
            f"{summary.method} trains a model for each site and none for all. Choose with "
            f"--for-site (site= in Python): {listed(files, 10)}."
        )
    names = [site] if site in files else [n for n in files if value_key(n) == value_key(site)]
    if not names:
        raise unknown("site", site, files)
    return files[names[0]] or MODEL


def _own_model(summary: RunSummary | None, weights: Path, notes: list[str]) -> str:
    name = str(summary.config["model"]) if summary else ""
    if summary is None or name.startswith(IN_MEMORY):
        raise InputError(
            f"{weights} has the weights of your own model, but not its code. Give the function that "
            "builds it, with --model FILE.py:FUNC (model= in Python)."
        )
    if (file := plugins.file_of(name)) is not None:
        if not file.is_file():
            raise InputError(
                f"The model was defined in {file}, which is gone. Say where it is now, with --model "
                f"FILE.py:{label_of(name)}."
            )
        if differ(code_digest(find_model(name)), summary.fingerprints.get(MODEL_CODE)):
            notes.append(f"{file} has changed since the model was trained.")
    return name


def _build(recipe: Recipe, schema: Schema, model: Any) -> Model:
    factory = find_model(model) if isinstance(model, str) else model
    if isinstance(factory, torch.nn.Module) or not callable(factory):
        raise InputError("Give model= the function that builds the model, as for training.")
    name = label_of(model) if isinstance(model, str) else getattr(model, "__name__", "given")
    return Model(
        with_choices(factory, name, norm=recipe.norm, dropout=recipe.dropout),
        lambda dtype: torch.zeros(3, *schema.shape, dtype=dtype),
        len(schema.classes),
        seed=0,
        whole_numbers=recipe.whole_numbers,
    )


def _set_weights(module: torch.nn.Module, saved: dict[str, Tensor], file: Path) -> None:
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
