"""Learning a module's shape by running it on a few rows."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from unskew.core.errors import InputError
from unskew.core.plugins import explain
from unskew.models.net import Architecture
from unskew.models.pooled import ConvolutionCalls

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


class _BatchNormCalls(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: list[tuple[int, bool]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm and kwargs["training"]:
            self.seen.append((args[0].shape[1], args[0].requires_grad))
        return func(*args, **(kwargs or {}))


def inspect_module(module: nn.Module, x: Tensor, classes: int) -> Architecture:
    """It also refuses a module that does not give logits, in either mode."""
    calls: list[tuple[nn.Module, int]] = []

    def note(layer: nn.Module, _: object, output: object) -> None:
        calls.append((layer, output.numel() // len(x) if isinstance(output, Tensor) else 0))

    hooks = [layer.register_forward_hook(note) for layer in module.modules()]
    with torch.no_grad():
        out = _checked_logits(module.eval(), x, classes)
    for hook in hooks:
        hook.remove()
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with torch.enable_grad(), _BatchNormCalls() as batch_norms:
        _checked_logits(module.train(), x, classes)
    with torch.no_grad(), ConvolutionCalls() as convolutions:
        module(x)
    for name, buffer in buffers.items():
        module.get_buffer(name).detach_().copy_(buffer)

    names = {layer: name for name, layer in module.named_modules()}
    linear = [layer for layer, _ in calls if isinstance(layer, nn.Linear)]
    last = {id(p) for p in linear[-1].parameters() if p.requires_grad} if linear else set()
    widths = [layer.out_channels for layer, _ in calls if isinstance(layer, CONVOLUTIONS)]
    weighted = [(m, n) for m, n in calls if isinstance(m, (nn.Linear, *CONVOLUTIONS))]
    module.eval()  # reading a parametrized weight in training mode may change it
    return Architecture(
        classes=classes,
        linear_layers=tuple(names[layer] for layer in linear),
        classifier=tuple(name for name, p in module.named_parameters() if id(p) in last),
        batch_norms=tuple(batch_norms.seen),
        widest_convolution=max(widths, default=0),
        products_per_row=sum(outputs * layer.weight[0].numel() for layer, outputs in weighted),
        activations_per_row=sum(n for layer, n in calls if not list(layer.children())),
        convolutions=tuple(convolutions.seen),
        ends_in_softmax=bool((out >= 0).all() and ((out.sum(1) - 1).abs() < 1e-5).all()),
    )


def _checked_logits(module: nn.Module, x: Tensor, classes: int) -> Tensor:
    try:
        logits = module(x)
    except Exception as error:
        raise InputError(
            f"The model failed on a {x.dtype} batch of shape {tuple(x.shape)}: {explain(error)}. "
            "Size it from input_shape."
        ) from error
    if not isinstance(logits, Tensor) or logits.shape != (len(x), classes):
        got = (
            f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
        )
        raise InputError(
            f"The model returned {got} for {len(x)} rows. Return one logit for each of the "
            f"{classes} classes: shape {(len(x), classes)}."
        )
    return logits
