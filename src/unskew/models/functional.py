"""Any `nn.Module` as a function of explicit weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import accumulate
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from unskew.core.errors import InputError, listed
from unskew.core.params import Layout, Params, layout_of
from unskew.core.subsets import SECOND
from unskew.core.weights import Buffers, Weights
from unskew.models.architecture import Architecture
from unskew.models.layers import Phase, set_phase
from unskew.outcomes.base import Outcome

Slot = tuple[dict[str, Any], str]


class FunctionalModule:
    """Runs a module at given weights by swapping them in, so each thread needs its own."""

    def __init__(self, module: nn.Module, architecture: Architecture, outcome: Outcome) -> None:
        self.module = module
        self.outcome = outcome
        self.architecture = architecture
        trainable = {name: p for name, p in module.named_parameters() if p.requires_grad}
        saved = module.state_dict(keep_vars=True).keys() - set(architecture.fixed_buffers)
        buffers = {name: b for name, b in module.named_buffers() if name in saved}
        self._own = (list(trainable.values()), buffers)
        # A shared tensor is one entry of the weights and sits in several slots.
        self._parameter_slots = _slots(module, "_parameters", trainable)
        self._buffer_slots = dict(zip(buffers, _slots(module, "_buffers", buffers), strict=True))
        self._layout = layout_of(
            tuple(trainable), tuple(tuple(p.shape) for p in trainable.values())
        )
        self._phase: Phase | None = None
        self._edited: Sequence[Tensor] = ()
        self._frozen = {name: p for name, p in module.named_parameters() if not p.requires_grad}
        self._unreached = architecture.unreached
        steady = architecture.steady_buffers if architecture.is_shared else ()
        self._steady = {name: b.clone() for name, b in buffers.items() if name in steady}

    def own_weights(self) -> Weights:
        parameters, buffers = self._own
        params = Params.of(dict(zip(self._layout.names, parameters, strict=True)))
        return Weights(params, {name: buffer.detach().clone() for name, buffer in buffers.items()})

    def frozen_state(self) -> dict[str, Tensor]:
        """The saved tensors that are no part of the weights."""
        parameters, buffers = self._own
        self._bind(parameters, buffers)
        moving = set(map(id, (*parameters, *buffers.values())))
        state = self.module.state_dict(keep_vars=True).items()
        return {k: v.detach() for k, v in state if isinstance(v, Tensor) and id(v) not in moving}

    def __call__(
        self,
        parameters: Sequence[Tensor],
        buffers: Buffers,
        x: Tensor,
        phase: Phase,
        context: AbstractContextManager[Any],
    ) -> tuple[Tensor, Buffers]:
        """The logits, and the buffers afterwards. The caller's tensors are left alone."""
        model = self.architecture
        if model.runs_in_place and not self.are_own(parameters):
            with self.holding(parameters) as own:
                return self(own, buffers, x, phase, context)
        self._check_buffers(buffers)
        self._set_phase(phase)
        if phase != "eval":
            buffers = {name: buffer.clone() for name, buffer in buffers.items()}
        if model.runs_in_place:
            self._edited = parameters
        elif model.edits_weights or model.sparse_gradients:
            parameters = self._edited = list(map(_DenseCopy.apply, parameters))
        args, kwargs = model.calling.arguments(x)
        self._bind(parameters, buffers)
        try:
            # A pass that is run again would be outside the context, and so draw other masks.
            with nullcontext() if model.recomputes else context:
                output = self.module(*args, **kwargs)
            after = {name: _read(slots[0]) for name, slots in self._buffer_slots.items()}
        finally:
            self._bind(*self._own)
        logits = model.calling.logits(output, len(x))
        if model.recomputes and logits.requires_grad:
            logits.register_hook(lambda _: self._bind_for_backward(parameters, buffers, phase))
        return logits, buffers | after

    @contextmanager
    def holding(self, values: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        """Put `values` into the module's own parameters for a while, and yield those."""
        if thawed := [name for name, weight in self._frozen.items() if weight.requires_grad]:
            raise InputError(
                f"{listed(thawed)} became trainable during the run, but frozen weights are in no "
                "message. Build the model with them trainable, and freeze them from a callback."
            )
        own: list[Any] = self._own[0]
        before = [(weight.detach().clone(), weight.grad) for weight in own]
        try:
            for weight, value in zip(own, values, strict=True):
                weight.data.copy_(value.detach())
                weight.grad = None
            yield own
        finally:
            for weight, (value, gradient) in zip(own, before, strict=True):
                weight.data.copy_(value)
                weight.grad = gradient

    def are_own(self, parameters: Sequence[Tensor]) -> bool:
        return parameters is self._own[0]

    def backward(self, loss: Tensor) -> Tensor:
        """Return the flat gradient that `loss.backward()` leaves in the held parameters."""
        own = self._own[0]
        if loss.requires_grad:  # a callback may have frozen them all
            loss.backward(inputs=[weight for weight in own if weight.requires_grad])
        named = zip(self._layout.names, own, strict=True)
        self._unreached = tuple(name for name, weight in named if weight.grad is None)
        parts = [torch.zeros_like(w) if w.grad is None else w.grad.to_dense() for w in own]
        return torch.cat([part.detach().reshape(-1) for part in parts])

    def keep_edits(self, params: Params) -> None:
        """Write into `params` what the latest pass did to them, such as limiting their norm."""
        if self.architecture.may_edit_weights:
            params.flat.data.copy_(torch.cat([t.detach().reshape(-1) for t in self._edited]))

    @contextmanager
    def sparing(self, params: Params, direction: Tensor, slots: Sequence[Tensor]) -> Iterator[None]:
        """Undo an optimiser's step for the tensors without a gradient, which `torch.optim` skips."""
        spans = _spans(params.layout, self._unreached)
        kept = [
            (state[..., span], state[..., span].clone(), direction[..., span].any(-1, keepdim=True))
            for span in spans
            for state in (params.flat, *slots)
        ]
        yield
        for now, before, reached in kept:
            now.copy_(now.where(reached, before))

    @contextmanager
    def watching(self, layer: str | None) -> Iterator[list[Tensor]]:
        """Collect the inputs of the named layer."""
        seen: list[Tensor] = []
        if layer is None:
            yield seen
            return
        watched = attrgetter(layer)(self.module) if layer else self.module
        if isinstance(watched, torch.jit.ScriptModule):
            raise InputError(
                f"The method reads the input of the layer '{layer}', which TorchScript hides. "
                "Build the model without torch.jit."
            )
        with watched.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            yield seen

    def state_dict(self, weights: Weights, frozen: bool = True) -> dict[str, Tensor]:
        """`weights` under the module's own names, with shared and `frozen` tensors filled in."""
        skipped = {} if frozen else self.frozen_state()
        self._bind(list(weights.params.named().values()), weights.buffers)
        try:
            state = self.module.state_dict()
        finally:
            self._bind(*self._own)
        tensors = {k: v for k, v in state.items() if isinstance(v, Tensor) and k not in skipped}
        return {name: value.cpu().contiguous().clone() for name, value in tensors.items()}

    def _check_buffers(self, given: Buffers) -> None:
        """Refuse a buffer that other code has set, since the given weights would replace it."""
        for name, first in self._steady.items():
            if _is_near(given[name], first) and not _is_near(
                _read(self._buffer_slots[name][0]), first
            ):
                raise InputError(
                    f"The model's buffer {name} was set during the run, but buffers are part of the "
                    "weights that sites are sent. Register it with persistent=False, or make it a "
                    "plain attribute."
                )

    def _bind(self, parameters: Sequence[Tensor], buffers: Buffers) -> None:
        for slots, parameter in zip(self._parameter_slots, parameters, strict=True):
            for table, key in slots:
                table[key] = parameter
        for name, slots in self._buffer_slots.items():
            for table, key in slots:
                table[key] = buffers[name]

    def _bind_for_backward(
        self, parameters: Sequence[Tensor], buffers: Buffers, phase: Phase
    ) -> None:
        """Until the next pass, since checkpointed layers read their weights again."""
        self._set_phase(phase)
        self._bind(parameters, buffers)

    def _set_phase(self, phase: Phase) -> None:
        if self._phase != phase or self.architecture.is_shared:
            self._phase = phase
            set_phase(self.module, self.architecture.held_in_eval, phase)


class _DenseCopy(torch.autograd.Function):
    """A weight that the module may change, and whose gradient may be sparse."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor) -> Tensor:
        return weight.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return grads[0].to_dense()


@cache
def _spans(layout: Layout, names: tuple[str, ...]) -> list[slice]:
    """Where the named tensors lie, in a vector that may hold some of the model's, or two models'."""
    places = zip(layout.names, layout.sizes, accumulate(layout.sizes), strict=True)
    return [slice(end - size, end) for n, size, end in places if n.removeprefix(SECOND) in names]


def _slots(module: nn.Module, table: str, tensors: Mapping[str, Tensor]) -> list[list[Slot]]:
    found: dict[int, list[Slot]] = {id(tensor): [] for tensor in tensors.values()}
    for layer in module.modules():
        entries = getattr(layer, table)
        for key, tensor in entries.items():
            found.get(id(tensor), []).append((entries, key))
    return list(found.values())


def _is_near(tensor: Tensor, other: Tensor) -> bool:
    """Averaging equal values may round them."""
    return tensor.shape == other.shape and tensor.to(other).allclose(other, 1e-3)


def _read(slot: Slot) -> Tensor:
    table, key = slot
    return table[key].detach()
