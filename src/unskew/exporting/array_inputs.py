"""The types and scales with which `predict` prepares rows that are arrays."""

import math
from contextlib import suppress

import numpy as np
import torch

from unskew.core.errors import InputError
from unskew.data.federated import Scaling
from unskew.data.large_numbers import EXACT_IN_FLOATS
from unskew.data.loader import Scaler, rows_beyond_floats
from unskew.data.schema.schema import Schema
from unskew.learners.net import CPU
from unskew.saved_models.trained import Trained


def model_dtype(trained: Trained) -> torch.dtype:
    """Give the type in which the model gets its inputs, even those that float32 would round."""
    schema, net = trained.schema, trained.net
    if net is None:
        return torch.float32
    if np.dtype(schema.dtype).itemsize > 4 and Scaling.of(schema) == Scaling():
        large = torch.from_numpy(np.full((1, *schema.shape), EXACT_IN_FLOATS + 1, schema.dtype))
        with suppress(InputError):  # `predict` refuses such rows, so they need no exact type
            return net.dtype_for(rows_beyond_floats(large))
    return net.input_dtype


def scaling_dtype(schema: Schema, dtype: torch.dtype = torch.float32) -> np.dtype:
    """Give the type in which rows are scaled for a model of `dtype`. Far from 0 it is wider."""
    scaler = Scaler(Scaling.of(schema), len(schema.shape), dtype, CPU)
    return scaler.scaled(torch.from_numpy(np.zeros(0, schema.dtype))).numpy().dtype


def entry_scales(schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean and standard deviation of each entry of a flattened row, in its own units."""
    mean, deviation = (
        schema.divisor * np.repeat(by_channel, math.prod(schema.shape) // len(by_channel))
        for by_channel in (schema.mean or [0.0], schema.deviation or [1.0])
    )
    return mean, deviation
