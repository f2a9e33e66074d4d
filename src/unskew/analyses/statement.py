"""The privacy statement of `describe` and `estimate`."""

from collections.abc import Iterable, Sequence

from unskew.core.errors import listed
from unskew.core.markdown import markdown_text
from unskew.privacy.protections import Protections
from unskew.privacy.releases import Release
from unskew.privacy.statement import (
    MASK_LIMITS,
    NO_MASKS,
    SIMULATION,
    Row,
    mask_guarantee,
    rows_of,
    statement_part,
)
from unskew.queries.setup import TERMS

DIFFERENCES = (
    "The thresholds keep one person's values from being read off. They do not stop an analyst who "
    "compares several analyses whose people differ by only a few."
)
SMALL_TOTALS = (
    "A masked total of counts can itself be small. The coordinator's program reads it to decide "
    "what to merge, withhold or refuse, and writes it nowhere in readable form."
)
NO_GUARANTEE = "The small-cell rule is off, so a figure may rest on a single person."


def statement_of(
    releases: Iterable[Release],
    rules: Protections,
    sites: Sequence[str],
    is_simulated: bool = False,
    earlier: Iterable[Row] = (),
) -> str:
    """Say in Markdown what left the sites, in what form, and what that does not protect.

    `earlier` is what left before in the same study, perhaps under other rules.
    """
    guarantees, limits = [], [DIFFERENCES]
    counted = "over all the sites where sums are masked, and otherwise at each site"
    if rules.min_cell > 1:
        guarantees.append(
            f"Small cells: no name, count, mean, quantile, step of a curve or coefficient in the "
            f"results rests on fewer than {rules.min_cell} people. They are counted {counted}."
        )
    else:
        limits = [NO_GUARANTEE]
    guarantees.append("No site runs a formula or a condition as code. It parses and checks them.")
    if rules.masks:
        guarantees.append(mask_guarantee(len(sites)))
    limits += [SMALL_TOTALS, *MASK_LIMITS] if rules.masks else [NO_MASKS]
    lines = [f"# Privacy statement: analyses at {markdown_text(listed(sites, 20))}"]
    if is_simulated:
        lines.append(f"{SIMULATION} Masks need three sites or more.")
    leaving = [*rows_of([TERMS], rules), *earlier, *rows_of(releases, rules)]
    return "\n\n".join([*lines, *statement_part(leaving, guarantees, limits)]) + "\n"
