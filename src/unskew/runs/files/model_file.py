"""A saved model: its weights, with its classes and preprocessing in the file's metadata."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.files import check_format, existing_file, write_atomic
from unskew.core.tree import Tree
from unskew.data.schema.hidden_words import with_words_hidden
from unskew.data.schema.schema import Schema
from unskew.learners.catalogue import learner_of
from unskew.learners.net import TorchLearner
from unskew.learners.refitted import for_rows
from unskew.models.catalogue import MODELS
from unskew.runs.files.frozen_file import FrozenFile, stored_metadata
from unskew.runs.prepare import PreparedRun

FORMAT = 2  # that of a file without its frozen weights; a whole one is still of format 1


@dataclass(frozen=True)
class Recipe:
    """How to build the model again. Only built-in kinds are named, so the file runs no code."""

    model: str | None = None
    norm: str | None = None
    dropout: float | None = None
    whole_numbers: bool = False
    threshold: float | None = None  # for two classes: from here a row is called positive
    learner: str = TorchLearner.name
    seed: int = 0  # from which the model function draws any tensors that are not saved


def save_model(
    path: Path,
    model: Tree,
    prepared: PreparedRun,
    threshold: float | None = None,
    frozen: FrozenFile | None = None,
) -> None:
    """With `frozen`, the file names that one in place of holding the frozen weights."""
    config, schema = prepared.config, prepared.info.schema
    model = for_rows(model)
    learner = learner_of(model, schema, prepared.learner)
    name = config.model if config.model in MODELS else None
    net = prepared.net
    whole_numbers = net is not None and net.input_dtype == torch.int64
    recipe = Recipe(
        name, config.norm, config.dropout, whole_numbers, threshold, learner.name, config.seed
    )
    about: dict[str, Any] = {
        "format": 1,
        "classes": schema.classes,
        "inputs": with_words_hidden(schema).to_json(),
        **asdict(recipe),
    }
    if frozen is not None and net is not None and learner is net:
        tensors = net.net.state_dict(model, frozen=False)
        about |= {"format": FORMAT, "frozen": frozen.digest}
    else:
        tensors = learner.state_dict(model)
    # One key, because safetensors orders several at random, and equal runs should be equal files.
    write_atomic(path, safetensors.torch.save(tensors, {"unskew": json.dumps(about)}))


def read_model(path: Path) -> tuple[dict[str, Tensor], Schema, Recipe]:
    try:
        about = stored_metadata(existing_file(path, "model file"))
        check_format(about["format"], FORMAT, path)
        name = about["model"] if about["model"] in MODELS else None
        later = (
            about.get("threshold"),
            about.get("learner", TorchLearner.name),
            about.get("seed", 0),
        )
        recipe = Recipe(name, about["norm"], about["dropout"], about["whole_numbers"], *later)
        return safetensors.torch.load_file(path), Schema.from_json(about["inputs"]), recipe
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError):
        raise InputError(
            f"{path} is damaged, or is not a model that unskew saved. Give a run's folder or the "
            "model.safetensors from it."
        ) from None
