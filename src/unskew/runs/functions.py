"""A user's own loss, metrics, partition, sampler and callback: where they work, and a run's set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from unskew.core.errors import InputError
from unskew.data.splits.partitions.spec import parse
from unskew.federation.method import Method
from unskew.methods.best import Best
from unskew.options.run import RunConfig
from unskew.runs.files.summary import ScoreSummary
from unskew.runs.inputs import Inputs, label_of

Function = Callable[..., Any]


@dataclass(frozen=True)
class RoundEnd:
    """What a callback is given after each round.

    Attributes:
        metrics: The round's line of `metrics.jsonl`.
        method: The run's method, by the name that its results have.
        seed: The run's seed.
        folder: The run's folder.
        state_dict: Returns a copy of the global weights, or None if the method has none.

    Example:
        >>> unskew.run(data="digits", callback=lambda end: print(end.round, end.metrics))
    """

    metrics: dict[str, Any]
    method: str
    seed: int
    folder: Path
    state_dict: Callable[[], dict[str, Tensor] | None]

    @property
    def round(self) -> int:
        """From 1."""
        return self.metrics["round"]


@dataclass(frozen=True)
class OwnFunctions:
    loss: Function | None = None
    sampler: Function | None = None
    callback: Function | None = None
    partition: Function | None = None
    metrics: Mapping[str, Function] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(config: RunConfig, inputs: Inputs) -> "OwnFunctions":
        roles = {role: getattr(config, role) for role in ("loss", "sampler", "callback")}
        roles["partition"] = config.partition and parse(config.partition).function
        single = {role: inputs.functions[name] for role, name in roles.items() if name}
        metrics = {label_of(name): inputs.functions[name] for name in config.own_metric}
        named = single | {f"metric {name}": own for name, own in metrics.items()}
        return OwnFunctions(
            **{role: own.function for role, own in single.items()},
            metrics={name: own.function for name, own in metrics.items()},
            digests={f"code of the {role}": own.digest for role, own in named.items()},
        )


def check_functions(config: RunConfig, kind: type[Method], label: str) -> None:
    if config.loss and not takes_own_loss(kind):
        raise loss_not_reached(label)
    if config.sampler and config.schedule:
        raise InputError("--sampler and --schedule both choose a round's clients. Keep one.")
    names = list(map(label_of, config.own_metric))
    for name in names:
        if name in ScoreSummary.model_fields or names.count(name) > 1:
            raise InputError(f"There is a score named {name} already. Rename that --own-metric.")


def loss_not_reached(label: str) -> InputError:
    return InputError(f"{label} has a loss of its own, so --loss would not reach it. Drop one.")


def takes_own_loss(kind: type[Method]) -> bool:
    """Whether `--loss` suits a method, as far as it declares.

    `best` passes, as the baseline's other models are there to be unlike the run's.
    """
    return kind is Best or (kind.trains_net() and not kind.replaces_loss)
