"""A net as an ONNX model, by PyTorch's exporter."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

import onnx
import torch

from unskew.core.errors import InputError
from unskew.core.streams import globals_restored
from unskew.core.weights import Weights
from unskew.exporting.graph import OPSETS, ROWS
from unskew.learners.net import CPU, TorchLearner
from unskew.models.calling import Called


def net_model(net: TorchLearner, weights: Weights, dtype: torch.dtype) -> onnx.ModelProto:
    """Convert a net, from prepared inputs to outputs, for any number of rows."""
    net.from_state_dict(net.state_dict(weights))  # a blend's nets share one module
    module = Called(net.net.module, net.architecture.calling).eval()
    example = (torch.zeros(3, *net.input_shape, dtype=dtype),)
    try:
        with _quietly(), globals_restored(CPU):
            model = _converted(module, example, ({0: torch.export.Dim(ROWS)},))
            if model.graph.input[0].type.tensor_type.shape.dim[0].HasField("dim_value"):
                # `len(x)` fixes the number of rows, unless the slower, strict tracer reads it.
                shapes = ({0: torch.export.Dim.DYNAMIC},)
                traced = torch.export.export(module, example, dynamic_shapes=shapes, strict=True)
                model = _converted(traced)
    except Exception as error:  # tracing runs the user's code, and raises many kinds of its own
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"PyTorch cannot write this net as ONNX: {cause.rstrip('.')}. Its forward must not "
            "branch on the values of its rows, loop over them or use TorchScript. Change that, or "
            "predict with unskew.load."
        ) from error
    return model


def _converted(
    net: Called | torch.export.ExportedProgram, example: tuple = (), shapes: tuple | None = None
) -> onnx.ModelProto:
    program = torch.onnx.export(
        net, example, dynamic_shapes=shapes, opset_version=OPSETS[""], verbose=False
    )
    assert program is not None
    return program.model_proto


@contextmanager
def _quietly() -> Iterator[None]:
    """Hold back the pages that the tracers log and print, even where they go on to succeed."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
