"""How a module takes its inputs, and where its logits are in what it returns."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from unskew.core.errors import InputError, listed
from unskew.core.input_parts import InputPart, unpacked

Style = Literal["by position", "by name", "together"]


@dataclass(frozen=True)
class Calling:
    outputs: int
    parts: tuple[InputPart, ...] = ()
    style: Style = "by position"
    ignored: tuple[str, ...] = ()  # named parts for which `forward` has no argument

    def arguments(self, x: Tensor) -> tuple[Sequence[Any], dict[str, Tensor]]:
        """Copies, since a module may change its inputs and a step may use its batch again."""
        values = unpacked(x, self.parts) if len(self.parts) > 1 else [x.clone()]
        if self.style == "by position":
            return values, {}
        pairs = zip(self.parts, values, strict=True)
        named = {p.name: value for p, value in pairs if p.name and p.name not in self.ignored}
        return ((), named) if self.style == "by name" else ([named or tuple(values)], {})

    def logits(self, output: Any, rows: int) -> Tensor:
        """Of shape (rows, outputs). One logit z for two classes becomes (0, z)."""
        if isinstance(output, Tensor) and output.shape == (rows, self.outputs):
            return output
        found = self.found_in(output, rows)
        if found.numel() == rows * self.outputs:
            return found.reshape(rows, self.outputs)
        return nn.functional.pad(found.reshape(rows, 1), (1, 0))

    def found_in(self, output: Any, rows: int) -> Tensor:
        """The tensor that holds the logits, as the module shaped it."""
        if isinstance(output, Mapping) and "logits" in output:
            output = output["logits"]
        output = getattr(output, "logits", output)
        if isinstance(output, Tensor):
            values: Mapping[Any, Any] = {0: output}
        elif isinstance(output, tuple | list):
            values = dict(enumerate(output))
        else:
            values = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
        tensors = {key: value for key, value in values.items() if isinstance(value, Tensor)}
        fitting = [
            key
            for key, tensor in tensors.items()
            if self._fits(tensor, rows) and (tensor.ndim or len(tensors) == 1)
        ]
        if len(fitting) > 1 and not isinstance(output, tuple | list):
            raise InputError(
                f"Any of the model's outputs {listed(map(str, fitting))} could be its logits. Name "
                "that one 'logits'."
            )
        if fitting:
            return tensors[fitting[0]]
        shapes = listed(f"shape {tuple(tensor.shape)}" for tensor in tensors.values())
        each = f"one logit for each of the {self.outputs} classes"
        raise InputError(
            f"The model returned {shapes or type(output).__name__} for {rows} rows. Return "
            f"{each if self.outputs > 1 else 'one number a row'}: shape {(rows, self.outputs)}."
        )

    def _fits(self, tensor: Tensor, rows: int) -> bool:
        widths = (2, 1) if self.outputs == 2 else (self.outputs,)
        return tensor.is_floating_point() and any(
            _squeezed(tensor.shape) == _squeezed((rows, width)) for width in widths
        )


class Called(nn.Module):
    """A module that takes one batch and returns its logits, whatever the inner one's habits."""

    def __init__(self, module: nn.Module, calling: Calling) -> None:
        super().__init__()
        self.module, self.calling = module, calling

    def forward(self, x: Tensor) -> Tensor:
        args, kwargs = self.calling.arguments(x)
        return self.calling.logits(self.module(*args, **kwargs), x.shape[0])


def callings(module: nn.Module, parts: tuple[InputPart, ...], outputs: int) -> Iterator[Calling]:
    """The ways to call `module` that its signature allows, the likeliest first."""
    signature, names = _signature(module), [part.name for part in parts if part.name]
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    taken = [name for name in names if takes_any or name in signature.parameters]
    if taken and _binds(signature, **dict.fromkeys(taken)):
        yield Calling(outputs, parts, "by name", tuple(n for n in names if n not in taken))
    if len(parts) < 2 or _binds(signature, *parts):
        yield Calling(outputs, parts)
    if parts:
        yield Calling(outputs, parts, "together")


def _signature(module: nn.Module) -> inspect.Signature:
    if not isinstance(module.forward, torch.ScriptMethod):
        return inspect.signature(module.forward)
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return inspect.Signature(
        [
            inspect.Parameter(a.name, kind, default=None if a.has_default_value() else empty)
            for a in module.forward.schema.arguments[1:]
        ]
    )


def _binds(signature: inspect.Signature, /, *args: Any, **kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
