"""The facts of a run that the server and the sites share."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from unskew.core.weights import Weights
from unskew.data.schema.schema import Schema
from unskew.federation.cost import Budget
from unskew.models.architecture import Architecture
from unskew.outcomes.base import Outcome
from unskew.privacy.guarantee import Guarantee
from unskew.training.config import TrainConfig

UNLIMITED = 10**9  # rounds, when only a budget ends the run


@dataclass(frozen=True)
class RunContext:
    names: Sequence[str]
    sizes: Sequence[int]
    initial: Weights
    architecture: Architecture
    outcome: Outcome
    training: TrainConfig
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
    sampler: Callable[..., Iterable[int]] | None = None  # of a `Federation`
    lr_schedule: str = "constant"
    schema: Schema = Schema("arrays", (), ())  # noqa: RUF009
    secure: bool = False  # whether the server may see only sums over all the sites
    min_cell: int = 0  # the largest `--min-cell` of the run and of its real sites
    real_sites: bool = False  # whether replies leave the sites, as they do not in a simulation
    by_files: bool = False  # whether people carry each exchange by hand
    reseeded: Callable[[int], Weights] | None = None  # other starting weights, by number
    guarantee: Guarantee | None = None  # of differential privacy

    @property
    def hides_sites(self) -> bool:
        """Whether the unit of its differential privacy is a whole site."""
        return self.guarantee is not None and self.guarantee.unit == "site"

    @property
    def exposes_sites(self) -> bool:
        """Whether another party can read each site's own replies."""
        return self.real_sites and not self.secure

    def training_in(self, round_index: int) -> TrainConfig:
        halvings = sum(round_index >= after for after in self.lr_halvings)
        lr = self.training.lr * self.lr_decay ** max(round_index, 0) / 2**halvings
        if self.lr_schedule == "cosine":
            lr *= (1 + math.cos(math.pi * max(round_index, 0) / self.rounds)) / 2
        return replace(self.training, lr=lr)
