"""`load`, and the trained model that it returns."""

import math
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from unskew.core.errors import InputError
from unskew.core.streams import globals_restored
from unskew.data.federated import Scaling
from unskew.data.sparse import resident
from unskew.study.options.data import FileOptions
from unskew.study.trained import Trained, load_trained
from unskew.training.feed import Scaler

if TYPE_CHECKING:
    import pandas

BATCH_VALUES = 2**22


def load(
    folder: str | os.PathLike[str],
    *,
    site: str | int | None = None,
    model: str | Callable[..., torch.nn.Module] | None = None,
) -> "Predictor":
    """The model of the run in `folder`, of the run that a comparison recommends, or in a file.

    `site` chooses that site's own model, where the method trains one. `model` is needed if the
    function that builds it was passed from Python, or if its file has moved. A run's folder can
    name a Python file, which is then run, so load only folders that you trust.
    """
    return Predictor(load_trained(Path(folder), None if site is None else str(site), model))


class Predictor:
    """A trained model with its preprocessing.

    Its methods take raw data of the kind that it was trained on: a path, a data frame, one row as
    a dict, a list of those, or an array. `options` say how a table was saved, as in `unskew.run`.
    Rows that were skipped and values that the model does not know are reported as warnings.
    """

    def __init__(self, trained: Trained) -> None:
        self._trained = trained

    def __repr__(self) -> str:
        file, schema = self._trained.file, self._trained.schema
        return f"<Predictor: {file}, inputs {schema.shape}, {len(schema.classes)} classes>"

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of the probabilities. Whole numbers and truths keep their type."""
        names = self._trained.schema.classes
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names):
            return list(map(int, names))
        return [False, True] if names == ("False", "True") else list(names)

    @property
    def module(self) -> torch.nn.Module:
        """The network itself, which takes prepared inputs."""
        return self._trained.model.net.module

    @property
    def notes(self) -> list[str]:
        """What to know about the choice of this model."""
        return self._trained.notes

    def predict(self, data: Any, **options: Any) -> np.ndarray:
        """The likeliest label of each row."""
        return np.array(self.classes)[self._apply(data, options)[0].argmax(1)]

    def predict_proba(self, data: Any, **options: Any) -> np.ndarray:
        """A probability for each row and each of `classes`."""
        return self._apply(data, options)[0]

    def predict_frame(
        self, data: Any, *, keep: str | None = None, **options: Any
    ) -> "pandas.DataFrame":
        """What `unskew predict` writes. A data frame's index is kept, and so is the column `keep`."""
        import pandas as pd  # slow to import

        probabilities, keys = self._apply(data, options, keep)
        columns = [f"probability_{name}" for name in self._trained.schema.classes]
        index = data.index if isinstance(data, pd.DataFrame) else None
        frame = pd.DataFrame(probabilities, index, columns)
        frame.insert(0, "prediction", np.array(self.classes)[probabilities.argmax(1)])
        for name, cells in keys.items():
            frame.insert(0, name, cells, allow_duplicates=True)
        return frame

    def _apply(
        self, data: Any, options: dict[str, Any], keep: str | None = None
    ) -> tuple[np.ndarray, dict[str, list[str]]]:
        from unskew.data.new_rows import read_new_rows  # slow to import

        rows = read_new_rows(data, self._trained.schema, FileOptions.of(options).given(), keep)
        for note in rows.notes:
            warnings.warn(note, stacklevel=3)
        return self._probabilities(rows.x), rows.keys

    def _probabilities(self, inputs: Any) -> np.ndarray:
        model, schema, x = self._trained.model, self._trained.schema, resident(inputs)
        dtype = model.input_dtype
        if dtype == torch.int64 and x.dtype != dtype:
            raise InputError(f"The model takes whole numbers, not {inputs.dtype}. Convert them.")
        scaler = Scaler(Scaling.of(schema), len(schema.shape), dtype, model.device)
        per_row = model.architecture.activations_per_row + math.prod(schema.shape)
        probabilities = np.empty((len(x), len(schema.classes)))
        with torch.no_grad(), globals_restored(model.device):
            for rows in torch.arange(len(x)).split(max(BATCH_VALUES // per_row, 1)):
                batch = scaler.standardised(scaler.gathered(x, rows))
                probabilities[rows.numpy()] = self.module(batch).double().softmax(1).numpy()
        if (broken := np.flatnonzero(np.isnan(probabilities).any(1))).size:
            raise InputError(
                f"The model gives no number for example {broken[0] + 1}. Check it for extreme values."
            )
        return probabilities
