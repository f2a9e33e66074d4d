"""Copying each round's metrics to the trackers that --track names. Without it nothing is sent."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from unskew.core import extras
from unskew.core.errors import unknown

Log = Callable[[int, dict[str, float]], None]


@contextmanager
def _tensorboard(folder: Path, config: Mapping[str, Any], rounds_done: int) -> Iterator[Log]:
    from torch.utils.tensorboard import SummaryWriter

    def log(number: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            writer.add_scalar(name, value, number)

    # A resumed run replays the rounds since its checkpoint, so their first points are purged.
    with closing(SummaryWriter(folder / "tensorboard", purge_step=rounds_done + 1)) as writer:
        yield log


@contextmanager
def _wandb(folder: Path, config: Mapping[str, Any], rounds_done: int) -> Iterator[Log]:

    import wandb

    earlier = sorted(folder.glob("wandb/*run-*")) if rounds_done else []
    with wandb.init(
        project=os.environ.get("WANDB_PROJECT", "unskew"),
        name=folder.name,
        dir=folder,
        config=dict(config),
        id=earlier[0].name.rpartition("-")[2] if earlier else None,
        resume="allow" if earlier else None,
    ) as run:
        yield lambda number, values: run.log(values, step=number)


TRACKERS = {"tensorboard": _tensorboard, "wandb": _wandb}


def check_trackers(names: Sequence[str]) -> None:
    for name in names:
        if name not in TRACKERS:
            raise unknown("tracker", name, TRACKERS)
        extras.require(name, f"--track {name}")


@contextmanager
def tracking(
    folder: Path, config: Mapping[str, Any], rounds_done: int
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """A function that takes a line of `metrics.jsonl`."""

    def add(line: Mapping[str, Any]) -> None:
        for log in logs:
            log(line["round"], {k: v for k, v in line.items() if k != "round" and v is not None})

    with ExitStack() as stack:
        opened = (TRACKERS[name](folder, config, rounds_done) for name in config["track"])
        logs = [stack.enter_context(tracker) for tracker in opened]
        yield add
