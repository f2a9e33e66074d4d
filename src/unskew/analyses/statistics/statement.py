"""The privacy statement of a release of noisy statistics."""

from collections.abc import Sequence

from unskew.core.errors import listed
from unskew.core.markdown import markdown_text
from unskew.privacy.protections import Protections
from unskew.privacy.statement import SIMULATION, rows_of, statement_part
from unskew.queries.noisy_statistics import NoisyStatistics
from unskew.queries.schema.outline import LAYOUT
from unskew.queries.setup import TERMS
from unskew.runs.privacy.noise_statement import ROUNDING, promise

UNITS = {"row": "one row", "group": "all the rows of one group"}


def statement_of(
    query: NoisyStatistics,
    sites: Sequence[str],
    unit: str,
    rules: Protections,
    simulated: bool = False,
) -> str:
    guarantees = [
        promise(query.epsilon, query.delta, "these statistics", UNITS[unit], "them"),
        f"Numbers are clamped to their public bounds, and each site adds noise with a standard "
        f"deviation of {query.deviation:.4g} to each of its sums. So it holds against the "
        "coordinator too.",
    ]
    limits = [
        "The numbers of rows and groups count as public, and so must all that `--schema` holds.",
        "A person with rows at several sites, or with several rows and no `--group`, is protected "
        "less.",
        "Every run on these rows spends more, and so does asking for statistics again.",
        ROUNDING,
    ]
    lines = [f"# Privacy statement: noisy statistics of {markdown_text(listed(sites, 20))}"]
    if simulated:
        lines.append(SIMULATION)
    leaving = rows_of([TERMS, LAYOUT, *query.releases], rules)
    return "\n\n".join([*lines, *statement_part(leaving, guarantees, limits)]) + "\n"
