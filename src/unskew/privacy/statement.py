"""Saying in plain words what leaves a site, from the declarations that the gate enforces."""

from collections.abc import Iterable, Iterator

from unskew.core.markdown import markdown_text
from unskew.privacy.protections import Protections
from unskew.privacy.releases import Release, Route

FORMS = {
    Route.KEPT: "Stays at the site",
    Route.CLEAR: "In the clear",
    Route.MASKED: "Masked, in a sum over all sites",
    Route.MASKED | Route.CLEAR: "In the clear, and in a masked sum",
}
SIMULATION = (
    "This was a simulation: one party held all the rows, and nothing was masked or kept from it. "
    "What follows would hold if real sites did the same."
)

Row = tuple[str, str]  # what leaves, and in what form


def rows_of(releases: Iterable[Release], rules: Protections) -> list[Row]:
    """List each release with its form. In the clear means that the coordinator can read it."""
    return [(release.text, FORMS[release.route(rules)]) for release in releases]


def statement_part(
    leaving: Iterable[Row], promised: Iterable[str], uncovered: Iterable[str]
) -> list[str]:
    """Return the paragraphs of a statement, in Markdown."""
    rows = dict.fromkeys([*leaving, ("Its rows, and each row's prediction", FORMS[Route.KEPT])])
    table = [f"| {markdown_text(what)} | {form} |" for what, form in rows]
    return [
        "### What leaves the site",
        "\n".join(["| What | In what form |", "|---|---|", *table]),
        "### The guarantee",
        "\n".join(f"- {text}" for text in promised),
        "### What it does not cover",
        "\n".join(f"- {text}" for text in uncovered),
    ]


def thresholds(rules: Protections, unit: str) -> Iterator[str]:
    """State the rules on how many people, which `unit` names, a release must rest on."""
    if rules.min_cell > 1:
        yield (
            f"Small cells: no name of a class or category, and no mean or score, rests on fewer than "
            f"{rules.min_cell} {unit}. Smaller counts are withheld or merged, so totals over the "
            "sites may lack them. Columns that look like identifiers or free text are left out."
        )
    if rules.min_update > 1:
        yield (
            f"A model update without noise rests on {rules.min_update} {unit} or more, counted "
            "over all the sites where it is masked."
        )


def mask_guarantee(sites: int) -> str:
    return (
        "Secure aggregation: of what leaves only masked, a coordinator that follows the protocol "
        f"learns just the total over all {sites} sites. No sum is ever taken over fewer."
    )


MASK_LIMITS = (
    "A sum can still reveal rows, and a count for a class or category that only this site holds "
    "is its own count.",
    "Sites that collude with the coordinator can subtract their own parts. If all the others do, "
    "they have this site's.",
    "Whoever holds the certificate authority, or made the sites' keys, could pose as this site's "
    "peers. Compare the cohort's fingerprint with their operators.",
    "If one site alone changes its data between two runs, the difference between their sums is "
    "that site's.",
    "A site that sends false numbers cannot be traced.",
    "The masking protocol and its code have had no outside review.",
)
NO_MASKS = (
    "There is no secure aggregation: the coordinator reads this site's own replies, from which an "
    "analyst may infer the rows behind them."
)
INFERENCE = (
    "The thresholds keep one person's values from being read off. They do not stop an analyst from "
    "inferring them from a model, or from the differences between runs. One class's count within a "
    "bin of risk can be small, and so can a count within a method's masked sums."
)
