"""The facts of a run that the server and the sites share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from unskew.core.weights import Weights
from unskew.federation.cost import Budget
from unskew.models.net import Architecture
from unskew.training.options import Training

UNLIMITED = 10**9  # rounds, when only a budget ends the run


@dataclass(frozen=True)
class Setting:
    names: Sequence[str]
    sizes: Sequence[int]
    initial: Weights
    architecture: Architecture
    training: Training
    rounds: int
    per_round: int
    lr_decay: float = 1
    weighting: str = "samples"
    seed: int = 0
    schedule: Sequence[Sequence[int]] | None = None
    budget: Budget = field(default_factory=Budget)
    classes: Sequence[str] = ()
    input_shape: tuple[int, ...] = ()
    columns: Sequence[str] = ()
    lr_halvings: Sequence[int] = ()

    def training_in(self, round_index: int) -> Training:
        halvings = sum(round_index >= after for after in self.lr_halvings)
        lr = self.training.lr * self.lr_decay ** max(round_index, 0) / 2**halvings
        return replace(self.training, lr=lr)
