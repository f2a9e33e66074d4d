"""The privacy statement of a release of noisy statistics."""

from collections.abc import Sequence

from unskew.core.errors import listed
from unskew.experiment.private_statement import ROUNDING, promise
from unskew.experiment.statement import CLEAR, KEPT, SIMULATION, SUMMED, statement_part
from unskew.experiment.statistics.release import Release

UNITS = {"row": "one row", "group": "all the rows of one group"}


def statement_of(
    release: Release, sites: Sequence[str], unit: str, secure: bool, simulated: bool = False
) -> str:
    sums = "Counts of classes and categories; and each number's count, sum and sum of squares"
    leaving = [
        ("Its name, its number of rows, its columns' names, and when it answers", CLEAR),
        (sums, f"{SUMMED if secure else CLEAR}, with noise"),
        ("Its rows", KEPT),
    ]
    guarantees = [
        promise(release.epsilon, release.delta, "these statistics", UNITS[unit], "them"),
        f"Numbers are clamped to their public bounds, and each site adds noise of deviation "
        f"{release.deviation:.4g} to each of its sums. So it holds against the coordinator too.",
    ]
    limits = [
        "The numbers of rows and groups count as public, and so must all that `--schema` holds.",
        "A person with rows at several sites, or with several rows and no `--group`, is protected "
        "less.",
        "Every run on these rows spends more, and so does asking for statistics again.",
        ROUNDING,
    ]
    title = f"# Privacy statement: noisy statistics of {listed(sites, 20)}"
    lines = [title, *[SIMULATION] * simulated, *statement_part(leaving, guarantees, limits)]
    return "\n\n".join(lines) + "\n"
