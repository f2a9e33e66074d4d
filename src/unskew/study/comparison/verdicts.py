"""Whether each method helps each site. Only `gains_at` and `gains_in` touch predictions."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from unskew.core.grouping import grouped
from unskew.core.tree import record
from unskew.study.comparison.gains import Gain, Metric, Paired, site_gain
from unskew.study.predictions import Predictions, read_predictions
from unskew.study.summary import PlannedRun, Verdict


@record
class Pairing:
    """A question for every site. By seed and fold: the folders of the runs alone and with a method."""

    seeds: list[list[tuple[str, str]]]
    metric: Metric | None = None
    overlap: float = 1


def gains_at(read: Callable[[str], Predictions], pairing: Pairing) -> Gain | None:
    """One site's answer, where `read` gives its own predictions in a run."""

    def paired(alone: Predictions, other: Predictions) -> Paired:
        return Paired(alone.label, alone.logits, other.logits)

    seeds = [[paired(*map(read, pair)) for pair in folds] for folds in pairing.seeds]
    return site_gain(seeds, pairing.metric, pairing.overlap)


def gains_in(folder: Path, pairing: Pairing, sites: int) -> list[Gain | None]:
    """Every site's answer, where the runs' folders hold all the sites' predictions."""
    read = cache(lambda run: read_predictions(folder / run))

    def answer(site: int) -> Gain | None:
        return gains_at(lambda run: read(run).at(site), pairing)

    return list(map(answer, range(sites)))


def pairing_of(
    alone: Sequence[PlannedRun],
    other: Sequence[PlannedRun],
    metric: Metric | None,
    separate_test: bool,
) -> Pairing | None:
    """Pair two methods' runs on the splits that both have."""
    baseline = {run.split: run.folder for run in alone}
    paired = [run for run in other if run.split in baseline]
    if not paired:
        return None
    first, by_seed = paired[0], grouped(paired, lambda run: run.seed).values()
    seeds = [[(baseline[run.split], run.folder) for run in folds] for folds in by_seed]
    if not first.partition.startswith("natural"):  # another seed deals other clients altogether
        return Pairing(seeds[:1], metric)
    same_rows = separate_test or first.fold is not None
    return Pairing(seeds, metric, 1 if same_rows else first.config["test_fraction"])


def verdicts_of(run: PlannedRun, gains: Mapping[str, Gain | None]) -> list[Verdict]:
    """The sites' answers about the method and partition of `run`."""
    about: dict[str, Any] = {"method": run.method, "partition": run.partition}
    return [
        Verdict(site=site, **about, caveat="it has no test rows")
        if gain is None
        else Verdict(site=site, **about, **vars(gain), gain=gain.gain, verdict=gain.verdict)
        for site, gain in gains.items()
    ]
