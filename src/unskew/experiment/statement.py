"""A run's privacy statement, in plain words: what left a site, in what form, and what protects it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from unskew.core.errors import listed
from unskew.core.files import write_atomic
from unskew.core.groups import grouped
from unskew.experiment import private_statement
from unskew.experiment.names import STATEMENT
from unskew.experiment.prepare import PreparedRun
from unskew.experiment.threshold import is_binary

CLEAR, SUMMED, KEPT = "In the clear", "Masked, in a sum over all sites", "Stays at the site"
LABELS = {
    "classes": "The number of rows in each class",
    "regression": "The label's mean and spread",
    "survival": "The number of events",
}
SIMULATION = (
    "This run was a simulation: one party held all the rows, and nothing was masked or kept from "
    "it. What follows would hold if real sites made the same run."
)
POOLED = "This run pooled all the sites' rows in one place. Nothing protects them there."


@dataclass(frozen=True)
class Terms:
    """What one site added to the run's own protections."""

    min_cell: int = 0
    hides_labels: bool = False
    max_epsilon: float | None = None
    keeps_scores: bool = False


def write_statement(folder: Path, prepared: PreparedRun, title: str) -> None:
    """The coordinator's or a simulation's, with one part for all the sites of the same terms."""
    info, simulated = prepared.info, prepared.config.engine != "sites"
    lines = [f"# Privacy statement: {title}", *[SIMULATION] * simulated]
    terms = {
        name: Terms(
            info.min_cells[site] if info.min_cells else 0,
            name in info.hiding_labels,
            keeps_scores=name in info.keeping_scores,
        )
        for site, name in enumerate(info.names)
    }
    for own, names in grouped(terms, terms.__getitem__).items():
        lines += _part(prepared, own, names)
    lines = lines if prepared.method.at_real_sites() else [lines[0], *_pooled(prepared)]
    write_atomic(folder / STATEMENT, "\n\n".join(lines) + "\n")


def write_site_statement(
    folder: Path, prepared: PreparedRun, run: str, site: str, terms: Terms
) -> None:
    """A real site's own, from what it enforces itself. It is written before the run's first answer."""
    about = "This site wrote it. `audit.jsonl` in its state folder lists every answer that it sent."
    lines = [f"# Privacy statement: {run}", about, *_part(prepared, terms, [site])]
    folder.mkdir(parents=True, exist_ok=True)
    write_atomic(folder / STATEMENT, "\n\n".join(lines) + "\n")


def _pooled(prepared: PreparedRun) -> list[str]:
    if prepared.context.guarantee is None:
        return [POOLED]
    promised = private_statement.guarantees(prepared, prepared.info.names, None)
    return [POOLED, *promised, *private_statement.limits(prepared, None)]


def _part(prepared: PreparedRun, terms: Terms, sites: Sequence[str]) -> list[str]:
    title = f"## {'Site' if len(sites) == 1 else 'Each of the sites'} {listed(sites, 20)}"
    about = what_leaves(prepared, terms), guarantees(prepared, terms, sites)
    return [title, *statement_part(*about, limits(prepared, terms))]


def statement_part(
    leaving: Iterable[tuple[str, str]], promised: Iterable[str], uncovered: Iterable[str]
) -> list[str]:
    rows = (f"| {what} | {form} |" for what, form in leaving)
    return [
        "### What leaves the site",
        "\n".join(["| What | In what form |", "|---|---|", *rows]),
        "### The guarantee",
        "\n".join(f"- {text}" for text in promised),
        "### What it does not cover",
        "\n".join(f"- {text}" for text in uncovered),
    ]


def what_leaves(prepared: PreparedRun, terms: Terms) -> Iterator[tuple[str, str]]:
    """Each thing and its form. In the clear means that the coordinator can read it."""
    schema, method, secure = prepared.info.schema, prepared.method, prepared.context.secure
    numbers, own = (SUMMED, KEPT) if secure else (CLEAR, CLEAR)
    by_label = KEPT if terms.hides_labels else numbers
    yield "Its name, its numbers of rows, a digest of its data, and when it answers", CLEAR
    if schema.public:
        yield "The columns' names, or the shape and type of the inputs", CLEAR
        yield (
            "Its classes, categories, means and spreads, which `--schema` replaces",
            KEPT,
        )
    else:
        yield from _statistics(prepared, terms, numbers, by_label)
    if method.federated:
        yield f"For the method: {method.sends}", numbers + private_statement.treatment(prepared)
    no_loss = prepared.context.guarantee or terms.max_epsilon
    yield "The training loss, and the number of rows trained on", KEPT if no_loss else numbers
    if terms.max_epsilon and method.personal:
        yield "The scores of its own model, which has no noise", KEPT
    if terms.keeps_scores or (terms.max_epsilon and not method.federated):
        numbers = by_label = own = KEPT
    yield "The loss and the errors of each model on its held-out rows", numbers
    if schema.classes:
        yield "The held-out rows and right answers of each class", by_label
    if is_binary(prepared.info.outcome):
        risks = "The held-out rows of each class, counted by predicted risk"
        yield risks, KEPT if terms.min_cell else by_label
    if terms.max_epsilon:
        yield "Its own scores", own
        yield "Its verdict in a comparison", KEPT
    else:
        yield "Its own scores, and its verdict in a comparison", own
    yield "Its rows, and each row's prediction", KEPT


def _statistics(
    prepared: PreparedRun, terms: Terms, numbers: str, by_label: str
) -> Iterator[tuple[str, str]]:
    schema = prepared.info.schema
    if schema.form == "table":
        yield "The columns' names and kinds, and the categories that enough rows share", CLEAR
        yield "Each column's mean and spread, and its counts of categories and gaps", numbers
        yield "Signs that a column is an identifier or gives the label away", numbers
    else:
        yield "The shape and type of the inputs", CLEAR
    if schema.form != "table" and prepared.config.normalize:
        yield "Each channel's mean and spread", numbers
    if schema.classes:
        yield "Which classes it holds", KEPT if terms.hides_labels else CLEAR
    yield LABELS[schema.outcome_kind], by_label


def guarantees(prepared: PreparedRun, terms: Terms, sites: Sequence[str]) -> Iterator[str]:
    yield "All that leaves is encrypted by TLS on its way to the coordinator."
    yield from private_statement.guarantees(prepared, sites, terms.max_epsilon)
    if prepared.context.secure:
        yield (
            "Secure aggregation: of what is masked, a coordinator that follows the protocol learns "
            f"only the total over all {len(prepared.info.names)} sites. No sum is ever taken over "
            "fewer, or over another set of sites."
        )
    if terms.min_cell:
        unit = "rows" if prepared.info.schema.reading.group is None else "groups"
        yield (
            f"Small cells: in its statistics and scores, no count of 1 to {terms.min_cell - 1} {unit} "
            f"is reported, nor a mean or score of fewer than {terms.min_cell}. Totals over the sites "
            "lack what was withheld."
        )


def limits(prepared: PreparedRun, terms: Terms) -> Iterator[str]:
    if prepared.context.secure:
        yield (
            "A sum can still reveal rows, and a count for a class or category that only this site "
            "holds is its own count."
        )
        yield (
            "Sites that collude with the coordinator can subtract their own parts. If all the "
            "others do, they have this site's."
        )
        yield (
            "Whoever holds the certificate authority, or made the sites' keys, could pose as this "
            "site's peers. Compare the cohort's fingerprint with their operators."
        )
        yield (
            "If one site alone changes its data between two runs, the difference between their "
            "sums is that site's."
        )
        yield "A site that sends false numbers cannot be traced."
        yield "The masking protocol and its code have had no outside review."
    else:
        yield (
            "There is no secure aggregation: the coordinator reads this site's own numbers, and "
            "they can reveal the rows behind them, above all when the rows are few."
        )
    yield from private_statement.limits(prepared, terms.max_epsilon, terms.keeps_scores)
    if terms.min_cell:
        yield (
            "Small cells can be inferred from a model or an update, or from the differences between "
            "runs. The name of a rare class still leaves, unless the site joined with `--classes`."
        )
    if terms.min_cell and prepared.context.secure:
        yield (
            "The sums of `glm`, also within `auto`, hold the count of every class and category, "
            "however small. They leave masked, so only their total over the sites can be read."
        )
