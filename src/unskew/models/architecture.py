"""What a method or an engine may know about a model without seeing data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from unskew.core.errors import InputError, listed
from unskew.models.calling import Calling
from unskew.models.layer_map import LayerMap
from unskew.models.pooled import Convolution


@dataclass(frozen=True)
class Architecture:
    calling: Calling
    linear_layers: tuple[str, ...] = ()  # in the order in which they run
    classifier: tuple[str, ...] = ()  # the trainable tensors of the last linear layer
    batch_norms: tuple[tuple[int, bool], ...] = ()  # each call's channels; whether gradients cross
    widest_convolution: int = 0  # in channels
    products_per_row: int = 0
    activations_per_row: int = 0
    convolutions: tuple[Convolution | None, ...] = ()  # None for one that is not pooled at once
    ends_in_softmax: bool = False  # or, with one logit, in a sigmoid
    layers: LayerMap = field(default_factory=LayerMap)
    linear_gives_logits: bool = False  # whether the last linear layer's output is the model's
    held_in_eval: tuple[str, ...] = ()  # layers
    fixed_buffers: tuple[str, ...] = ()  # like frozen parameters, they stay in the module
    unreached: tuple[str, ...] = ()  # trainable tensors that got no gradient in the trial
    edits_weights: bool = False
    sparse_gradients: bool = False
    recomputes: bool = False
    scripted_batch_norms: bool = False
    steady_buffers: tuple[str, ...] = ()  # that a training pass left as they were
    keeps_state: bool = False  # whether a pass changes Python's objects, such as a counter
    hooked: tuple[str, ...] = ()  # trainable tensors with a hook on their gradient
    aliased: tuple[str, ...] = ()  # trainable tensors that it also holds in a list or a closure
    is_shared: bool = False  # whether a loss, a method or a callback holds this very module
    hooks_backward: bool = False  # whether its layers or activations have hooks for that pass

    @property
    def classes(self) -> int:
        return self.calling.outputs

    @property
    def runs_in_place(self) -> bool:
        """Whether its own `Parameter` objects must hold the weights, as other code has them too."""
        return bool(self.hooked or self.aliased or self.is_shared)

    @property
    def may_edit_weights(self) -> bool:
        return self.edits_weights or self.runs_in_place

    @property
    def tied_to_python(self) -> str:
        """Why no copy of the module can stand in for it, if none can."""
        reasons = {
            "the model changes Python state as it runs": self.keeps_state,
            "the model has hooks on its parameters' gradients": self.hooked,
            "the model also holds a parameter in a list, a closure or a view": self.aliased,
            "other code than the model function holds the model": self.is_shared,
        }
        return _first_that_holds(reasons)

    @property
    def plain_only(self) -> str:
        """Why no faster path can train it, if that is known beforehand."""
        reasons = {
            "the model changes its own weights as it runs": self.edits_weights,
            "the model has sparse gradients": self.sparse_gradients,
            "the model runs layers again in its backward pass": self.recomputes,
            "the model has hooks in its backward pass": self.hooks_backward,
        }
        return _first_that_holds(reasons)

    def check_shared_batches(self) -> None:
        if self.hooked:
            raise InputError(
                "This method adds up a batch's gradient from several sites, so no site could run "
                f"the hook on {listed(self.hooked)}. Remove it, or choose another method."
            )
        if self.scripted_batch_norms or (self.recomputes and self.batch_norms):
            raise InputError(
                "This method shares BatchNorm's statistics among sites, which it cannot do inside "
                "TorchScript or torch.utils.checkpoint. Build the model without those."
            )


def _first_that_holds(reasons: Mapping[str, object]) -> str:
    return next((reason for reason, holds in reasons.items() if holds), "")
