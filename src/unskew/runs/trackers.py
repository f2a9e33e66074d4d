"""Copying each round's metrics to the trackers that --track names. Without it nothing is sent."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from unskew.core import extras
from unskew.core.errors import InputError, unknown
from unskew.core.plugins import explain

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

    named = (text.partition(":")[2] for text in config["track"] if text.startswith("wandb:"))
    earlier = sorted(folder.glob("wandb/*run-*")) if rounds_done else []
    try:
        run = wandb.init(
            project=next(named, "") or os.environ.get("WANDB_PROJECT", "unskew"),
            name=folder.name,
            dir=folder,
            config=dict(config),
            id=earlier[0].name.rpartition("-")[2] if earlier else None,
            resume="allow" if earlier else None,
        )
    except (wandb.Error, ValueError) as error:  # the second, for a setting that it refuses
        raise InputError(
            f"Weights & Biases could not start ({explain(error)}). Run `wandb login`, set "
            "WANDB_MODE=offline to log on this machine only, or change --track."
        ) from None
    with run:
        yield lambda number, values: run.log(values, step=number)


TRACKERS = {"tensorboard": _tensorboard, "wandb": _wandb}


def _tracker_names(track: Sequence[str]) -> list[str]:
    """Each once, and without the project in wandb:PROJECT."""
    return list(dict.fromkeys("wandb" if text.startswith("wandb:") else text for text in track))


def check_trackers(track: Sequence[str]) -> None:
    for name in _tracker_names(track):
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
        names = _tracker_names(config["track"])
        opened = (TRACKERS[name](folder, config, rounds_done) for name in names)
        logs = [stack.enter_context(tracker) for tracker in opened]
        yield add
