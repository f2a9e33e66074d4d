"""Learning a module's shape and habits by running it on a few rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from unskew.core.errors import InputError
from unskew.core.input_parts import InputPart, shapes_of
from unskew.core.plugins import explain
from unskew.core.streams import torch_stream
from unskew.models.architecture import Architecture
from unskew.models.calling import Calling, callings
from unskew.models.layer_map import LayerMap
from unskew.models.layers import BATCH_NORMS, fixed_statistics, held_in_eval, is_a, set_phase
from unskew.models.pooled import ConvolutionCalls
from unskew.models.python_ties import aliased_parameters, hooked_parameters, python_state

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
RESHAPES = ("View", "Squeeze", "Unsqueeze", "Reshape", "Select")
HOOKED = "The model hooks the tensors that are saved for its backward pass"
LARGE_WEIGHT = 10


class CannotRun(InputError):
    """The module itself raised an error on the rows that it was tried on."""


class _BatchNormCalls(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: list[tuple[int, bool]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm and kwargs["training"]:
            self.seen.append((args[0].shape[1], args[0].requires_grad))
        return func(*args, **(kwargs or {}))


def inspect_module(
    module: nn.Module, batches: Sequence[Tensor], outputs: int, parts: tuple[InputPart, ...] = ()
) -> tuple[Architecture, torch.dtype]:
    """With the type of the first of `batches` that the module takes. Its weights stay as they were.

    It also refuses a module that does not give logits, in either mode.
    """
    held = held_in_eval(module)
    set_phase(module, held, "eval")
    failures: list[InputError] = []
    for x in batches:
        for calling in callings(module, parts, outputs):
            try:
                with state_restored(module) as edits:
                    calls, out = _traced(module, calling, x)
            except CannotRun as error:
                failures.append(error)
                continue
            return _architecture(module, held, calling, x, calls, out, bool(edits)), x.dtype
    raise failures[0]


def _traced(
    module: nn.Module, calling: Calling, x: Tensor
) -> tuple[list[tuple[nn.Module, int]], Tensor]:
    """Each layer that ran, with its outputs for a row; and the logits."""
    calls: list[tuple[nn.Module, int]] = []

    def note(layer: nn.Module, _: object, output: object) -> None:
        calls.append((layer, output.numel() // len(x) if isinstance(output, Tensor) else 0))

    scripted = _scripted(module)
    hooks = [m.register_forward_hook(note) for m in module.modules() if m not in scripted]
    try:
        with torch.no_grad():
            out = calling.logits(_output(module, calling, x), len(x))
    finally:
        for hook in hooks:
            hook.remove()
    # TorchScript takes no hooks, so its layers count in the order in which they were made.
    inside = [(m, m.weight.shape[0]) for m in scripted if is_a(m, nn.Linear)]
    return inside + calls, out


def _architecture(
    module: nn.Module,
    held: tuple[str, ...],
    calling: Calling,
    x: Tensor,
    calls: list[tuple[nn.Module, int]],
    out: Tensor,
    edits_in_eval: bool,
) -> Architecture:
    trainable = {name: p for name, p in module.named_parameters() if p.requires_grad}
    set_phase(module, held, "train")
    fixed = fixed_statistics(module)
    hidden = [(0, True) for m in _scripted(module) if is_a(m, *BATCH_NORMS) and m.training]
    before = python_state(module)
    buffers = _buffer_values(module)
    with state_restored(module) as edits:
        with torch.enable_grad():
            with _BatchNormCalls() as batch_norms:
                found = calling.found_in(_output(module, calling, x), len(x))
            gradients = dict(zip(trainable, _gradients(found, trainable), strict=True))
        after = _buffer_values(module)
        keeps_state = before.restore()
        with torch.no_grad(), ConvolutionCalls() as convolutions:
            _output(module, calling, x)
    limits, recomputes = _at_large_weights(module, calling, x)
    before.restore()  # so that a counter starts with the first real step
    set_phase(module, held, "eval")  # reading a parametrized weight in training mode may change it

    names = {layer: name for name, layer in module.named_modules()}
    linear = [layer for layer, _ in calls if is_a(layer, nn.Linear)]
    last = {id(p) for p in linear[-1].parameters() if p.requires_grad} if linear else set()
    widths = [layer.out_channels for layer, _ in calls if isinstance(layer, CONVOLUTIONS)]
    weighted: list[Any] = [(m, n) for m, n in calls if is_a(m, nn.Linear, *CONVOLUTIONS)]
    one_logit = calling.outputs == 2 and found.numel() == len(x)
    return Architecture(
        calling=calling,
        linear_layers=tuple(names[layer] for layer in linear),
        classifier=tuple(name for name, p in module.named_parameters() if id(p) in last),
        batch_norms=(*batch_norms.seen, *hidden),
        widest_convolution=max(widths, default=0),
        products_per_row=sum(outputs * layer.weight[0].numel() for layer, outputs in weighted),
        activations_per_row=sum(n for layer, n in calls if not list(layer.children())),
        convolutions=tuple(convolutions.seen),
        ends_in_softmax=_ends_in_sigmoid(found) if one_logit else _sums_to_one(out),
        layers=LayerMap.of(module, [layer for layer, _ in calls]),
        linear_gives_logits=not one_logit and _comes_from(found, linear[-1:]),
        held_in_eval=held,
        fixed_buffers=fixed,
        unreached=tuple(name for name, gradient in gradients.items() if gradient is None),
        edits_weights=edits_in_eval or bool(edits) or limits,
        sparse_gradients=any(g is not None and g.is_sparse for g in gradients.values()),
        recomputes=recomputes,
        scripted_batch_norms=bool(hidden),
        steady_buffers=tuple(k for k, v in buffers.items() if k in after and v.equal(after[k])),
        keeps_state=keeps_state,
        hooked=hooked_parameters(module),
        aliased=aliased_parameters(module),
        hooks_backward=before.reach.on_gradients,
    )


def _buffer_values(module: nn.Module) -> dict[str, Tensor]:
    buffers = ((k, v) for k, v in module.named_buffers() if not nn.parameter.is_lazy(v))
    return {name: b.detach().clone() for name, b in buffers if b.layout == torch.strided}


def _scripted(module: nn.Module) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, torch.jit.ScriptModule)]


def _output(module: nn.Module, calling: Calling, x: Tensor) -> Any:
    args, kwargs = calling.arguments(x)
    try:
        return module(*args, **kwargs)
    except Exception as error:
        given, fix = f"a {x.dtype} batch of shape {tuple(x.shape)}", "Size it from input_shape."
        if len(calling.parts) > 1:
            given = f"{len(x)} rows of the inputs {shapes_of(calling.parts)}, given {calling.style}"
            fix = "Its forward must take them by name, by position, or as one dict or tuple."
        raise CannotRun(f"The model failed on {given}: {explain(error)}. {fix}") from error


def _gradients(logits: Tensor, trainable: dict[str, nn.Parameter]) -> Sequence[Tensor | None]:
    try:
        return torch.autograd.grad(logits.sum(), list(trainable.values()), allow_unused=True)
    except Exception as error:
        fix = "Its logits must depend on its trainable parameters through autograd."
        if "use_reentrant" in str(error):
            fix = "Give checkpoint use_reentrant=False."
        raise InputError(f"The model's backward pass failed: {explain(error)}. {fix}") from error


def _at_large_weights(module: nn.Module, calling: Calling, x: Tensor) -> tuple[bool, bool]:
    """Whether the module limits its own weights, and whether it checkpoints its activations.

    A limit need not bind at the starting weights, so these are far beyond any.
    """
    generator, recomputes = torch_stream(0), False
    with state_restored(module):
        for weight in (p for p in module.parameters() if p.requires_grad):
            weight.data.normal_(0, LARGE_WEIGHT, generator=generator)
        with state_restored(module) as edits:
            try:
                with torch.enable_grad(), torch.autograd.graph.disable_saved_tensors_hooks(HOOKED):
                    _output(module, calling, x)
            except CannotRun as error:  # any other failure at such weights is no fault
                recomputes = HOOKED in str(error)
    return bool(edits), recomputes


@contextmanager
def state_restored(module: nn.Module) -> Iterator[list[str]]:
    """Put back the trainable parameters and the buffers, and list the parameters that changed."""
    weights = {
        name: (p, p.data, p.detach().clone(), p._version)
        for name, p in module.named_parameters()
        if p.requires_grad and not nn.parameter.is_lazy(p)
    }
    buffers = [
        (layer, name, buffer, buffer.detach().clone())
        for layer in module.modules()
        for name, buffer in layer._buffers.items()
        if buffer is not None and not nn.parameter.is_lazy(buffer)
    ]
    edits: list[str] = []
    try:
        yield edits
    finally:
        for name, (weight, memory, before, version) in weights.items():
            if weight._version != version or not weight.allclose(before, 0, 0, equal_nan=True):
                edits.append(name)
                weight.data = memory.copy_(before)  # which any view of it shares
        for layer, name, buffer, before in buffers:
            buffer.detach_().data = before
            layer._buffers[name] = buffer


def _sums_to_one(out: Tensor) -> bool:
    return out.shape[1] > 1 and bool((out >= 0).all() and ((out.sum(1) - 1).abs() < 1e-5).all())


def _comes_from(logits: Tensor, layers: list[Any]) -> bool:
    """Whether the logits are one of these linear layers' output, with its trainable bias."""
    node = logits.grad_fn
    while node is not None and node.name().startswith(RESHAPES):
        node = node.next_functions[0][0]
    if node is None or not node.name().startswith("Addmm"):
        return False
    bias = getattr(node.next_functions[0][0], "variable", None)
    return bias is not None and any(bias is layer.bias for layer in layers)


def _ends_in_sigmoid(logit: Tensor) -> bool:
    node = logit.grad_fn
    while node is not None and node.name().startswith(RESHAPES):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith("Sigmoid")
