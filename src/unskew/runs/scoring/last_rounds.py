"""`--last-rounds`: scores as a mean over a run's last rounds, which is steadier than one round."""

from pathlib import Path
from statistics import fmean

from unskew.federation.method import overrides
from unskew.methods.clustered.base import Clustered
from unskew.methods.composed import Composed
from unskew.runs.files.metrics import read_metrics
from unskew.runs.files.summary import LastRounds
from unskew.runs.prepare import PreparedRun


def rounds_averaged(prepared: PreparedRun) -> int:
    """0 also where the model is made after the last round, as the rounds then score another."""
    method = prepared.method
    parts = method.parts.values() if isinstance(method, Composed) else [method]
    # A clustered method's finish only reports.
    finishes = any(overrides(type(p), "finish") and not isinstance(p, Clustered) for p in parts)
    return 0 if finishes else prepared.config.last_rounds or 0


def last_rounds_of(prepared: PreparedRun, folder: Path) -> LastRounds | None:
    count = rounds_averaged(prepared)
    if not (lines := read_metrics(folder)[-count:] if count else []):
        return None

    def means(part: str) -> dict[str, float | None]:
        names = [*prepared.info.outcome.metrics, *prepared.functions.metrics]
        columns = {name: [line.get(f"{part}_{name}") for line in lines] for name in names}
        return {name: None if None in own else fmean(own) for name, own in columns.items()}  # type: ignore[arg-type]

    return LastRounds(rounds=len(lines), test=means("test"), validation=means("validation"))
