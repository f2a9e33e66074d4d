"""How a client trains."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainConfig:
    """`steps`, where given, replaces `epochs`. Momentum is for SGD; `beta1` is Adam's."""

    epochs: int = 1
    steps: int | None = None
    batch_size: int = 32
    optimizer: str = "sgd"
    lr: float = 0.01
    momentum: float = 0
    weight_decay: float = 0
    beta1: float = 0.9
    eps: float = 1e-8

    @property
    def optimiser_settings(self) -> tuple[str | float, ...]:
        return self.optimizer, self.lr, self.momentum, self.weight_decay, self.beta1, self.eps

    @property
    def l2(self) -> float:
        """The weight decay that joins the gradient. AdamW has `shrink` instead."""
        return 0 if self.optimizer == "adamw" else self.weight_decay

    @property
    def shrink(self) -> float:
        """What multiplies the parameters before a step."""
        return 1 - self.lr * self.weight_decay if self.optimizer == "adamw" else 1

    def steps_for(self, rows: int) -> int:
        """The local steps of a client with this many rows."""
        return self.steps or self.epochs * -(-rows // self.batch_size)

    def reach(self, steps: int) -> float:
        """How far a constant unit gradient carries the weights in `steps` steps of SGD."""
        gamma = self.momentum
        return self.lr * (steps - gamma * (1 - gamma**steps) / (1 - gamma)) / (1 - gamma)
