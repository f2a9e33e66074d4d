"""What a method or an engine may know about a model without seeing data."""

from dataclasses import dataclass, field

from unskew.core.errors import InputError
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

    @property
    def classes(self) -> int:
        return self.calling.outputs

    @property
    def plain_only(self) -> str:
        """Why no faster path can train it, if that is known beforehand."""
        reasons = {
            "the model changes its own weights as it runs": self.edits_weights,
            "the model has sparse gradients": self.sparse_gradients,
            "the model runs layers again in its backward pass": self.recomputes,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def check_shared_batches(self) -> None:
        if self.scripted_batch_norms or (self.recomputes and self.batch_norms):
            raise InputError(
                "This method shares BatchNorm's statistics among sites, which it cannot do inside "
                "TorchScript or torch.utils.checkpoint. Build the model without those."
            )
