"""A saved model: its weights, with its classes and preprocessing in the file's metadata."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.files import existing_file, write_atomic
from unskew.data.schema.schema import Schema
from unskew.models.catalogue import MODELS
from unskew.models.model import Model
from unskew.study.options.files import check_format
from unskew.study.options.run import Options

FORMAT = 1


@dataclass(frozen=True)
class Recipe:
    """How to build the module again. Only a built-in model is named, so the file runs no code."""

    model: str | None = None
    norm: str | None = None
    dropout: float | None = None
    whole_numbers: bool = False

    @classmethod
    def of(cls, config: Options, model: Model) -> "Recipe":
        name = config.model if config.model in MODELS else None
        return cls(name, config.norm, config.dropout, model.input_dtype == torch.int64)


def save_model(
    path: Path,
    tensors: dict[str, Tensor],
    classes: Sequence[str],
    inputs: Mapping[str, Any],
    recipe: Recipe | None = None,
) -> None:
    about = {"format": FORMAT, "classes": classes, "inputs": inputs, **asdict(recipe or Recipe())}
    # One key, because safetensors orders several at random, and equal runs should be equal files.
    write_atomic(path, safetensors.torch.save(tensors, {"unskew": json.dumps(about)}))


def read_model(path: Path) -> tuple[dict[str, Tensor], Schema, Recipe]:
    try:
        with safetensors.safe_open(existing_file(path, "model file"), "pt") as file:
            about = json.loads((file.metadata() or {})["unskew"])
        check_format(about["format"], FORMAT, path)
        name = about["model"] if about["model"] in MODELS else None
        recipe = Recipe(name, about["norm"], about["dropout"], about["whole_numbers"])
        return safetensors.torch.load_file(path), Schema.from_json(about["inputs"]), recipe
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError):
        raise InputError(
            f"{path} is damaged, or is not a model that unskew saved. Give a run's folder or the "
            "model.safetensors from it."
        ) from None
