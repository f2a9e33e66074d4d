"""Any `nn.Module` as a function of explicit weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from unskew.core.params import Params
from unskew.core.weights import Buffers, Weights
from unskew.models.pooled import Convolution

Phase = Literal["train", "lone row", "eval"]
Slot = tuple[dict[str, Any], str]


@dataclass(frozen=True)
class Architecture:
    """What a method or an engine may know about a model without seeing data."""

    classes: int
    linear_layers: tuple[str, ...]  # in the order in which they run
    classifier: tuple[str, ...]  # the trainable tensors of the last linear layer
    batch_norms: tuple[tuple[int, bool], ...]  # each call's channels; whether gradients cross it
    widest_convolution: int  # in channels; 0 without any
    products_per_row: int
    activations_per_row: int
    convolutions: tuple[Convolution | None, ...] = ()  # None for one that is not pooled at once
    ends_in_softmax: bool = False


class Net:
    """Runs a module at given weights by swapping them in, so each thread needs its own."""

    def __init__(self, module: nn.Module, architecture: Architecture) -> None:
        self.module = module
        self.architecture = architecture
        trainable = {name: p for name, p in module.named_parameters() if p.requires_grad}
        saved = module.state_dict(keep_vars=True)
        buffers = {name: b for name, b in module.named_buffers() if name in saved}
        self._own = (list(trainable.values()), buffers)
        # A shared tensor is one entry of the weights and sits in several slots.
        self._parameter_slots = _slots(module, "_parameters", trainable)
        self._buffer_slots = dict(zip(buffers, _slots(module, "_buffers", buffers), strict=True))
        self._parameter_names = list(trainable)
        self._phase: Phase | None = None

    def own_weights(self) -> Weights:
        parameters, buffers = self._own
        params = Params.of(dict(zip(self._parameter_names, parameters, strict=True)))
        return Weights(params, {name: buffer.detach().clone() for name, buffer in buffers.items()})

    def __call__(
        self,
        parameters: Sequence[Tensor],
        buffers: Buffers,
        x: Tensor,
        phase: Phase,
        context: AbstractContextManager[Any],
    ) -> tuple[Tensor, Buffers]:
        """The logits, and the buffers afterwards. The caller's buffers are left alone."""
        self._set_phase(phase)
        if phase != "eval":
            buffers = {name: buffer.clone() for name, buffer in buffers.items()}
        self._bind(parameters, buffers)
        try:
            with context:
                logits = self.module(x)
            return logits, {name: _read(slots[0]) for name, slots in self._buffer_slots.items()}
        finally:
            self._bind(*self._own)

    @contextmanager
    def watching(self, layer: str | None) -> Iterator[list[Tensor]]:
        """Collect the inputs of the named layer."""
        seen: list[Tensor] = []
        if layer is None:
            yield seen
            return
        watched = self.module.get_submodule(layer)
        with watched.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            yield seen

    def state_dict(self, weights: Weights) -> dict[str, Tensor]:
        """`weights` under the module's own names, with frozen and shared tensors filled in."""
        self._bind(list(weights.params.named().values()), weights.buffers)
        try:
            state = self.module.state_dict()
        finally:
            self._bind(*self._own)
        tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
        return {name: value.cpu().contiguous().clone() for name, value in tensors.items()}

    def _bind(self, parameters: Sequence[Tensor], buffers: Buffers) -> None:
        for slots, parameter in zip(self._parameter_slots, parameters, strict=True):
            for table, key in slots:
                table[key] = parameter
        for name, slots in self._buffer_slots.items():
            for table, key in slots:
                table[key] = buffers[name]

    def _set_phase(self, phase: Phase) -> None:
        if self._phase == phase:
            return
        self._phase = phase
        self.module.train(phase != "eval")
        if phase == "lone row":  # it has no batch statistics, so it uses the running ones
            for layer in self.module.modules():
                if isinstance(layer, _BatchNorm):
                    layer.eval()


def _slots(module: nn.Module, table: str, tensors: Mapping[str, Tensor]) -> list[list[Slot]]:
    found: dict[int, list[Slot]] = {id(tensor): [] for tensor in tensors.values()}
    for layer in module.modules():
        entries = getattr(layer, table)
        for key, tensor in entries.items():
            found.get(id(tensor), []).append((entries, key))
    return list(found.values())


def _read(slot: Slot) -> Tensor:
    table, key = slot
    return table[key].detach()
