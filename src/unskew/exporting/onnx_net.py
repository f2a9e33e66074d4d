"""A net as an ONNX model, by PyTorch's exporter."""

import logging
import warnings
from functools import partial

import onnx
import torch
from torch._dynamo.exc import UserError

from unskew.core.errors import InputError
from unskew.core.streams import globals_restored
from unskew.core.weights import Weights
from unskew.exporting.graph import OPSETS
from unskew.learners.net import CPU, TorchLearner
from unskew.models.calling import Called


def net_model(net: TorchLearner, weights: Weights) -> onnx.ModelProto:
    """From prepared inputs to outputs, for any number of rows."""
    net.from_state_dict(net.state_dict(weights))  # a blend's nets share one module
    module = Called(net.net.module, net.architecture.calling).eval()
    example = torch.zeros(3, *net.input_shape, dtype=net.input_dtype)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), globals_restored(CPU):
            program = torch.onnx.export(
                _traced(module, example), opset_version=OPSETS[""], verbose=False
            )
    except Exception as error:  # tracing runs the user's code, and raises many kinds of its own
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"PyTorch cannot write this net as ONNX: {cause.rstrip('.')}. Its forward must not "
            "branch on the values or the number of its rows. Change that, or predict with "
            "unskew.load."
        ) from error
    assert program is not None
    return program.model_proto


def _traced(module: Called, example: torch.Tensor) -> torch.export.ExportedProgram:
    """Trace for any number of rows.

    The quick way runs the Python, in which `len(x)` fixes that number. The strict way reads it.
    """
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    trace = partial(torch.export.export, module, (example,), dynamic_shapes=shapes)
    try:
        return trace(strict=False)
    except (UserError, ValueError):
        return trace(strict=True)
