"""Tables with a row for each site."""

from collections.abc import Sequence

from unskew.core.errors import listed
from unskew.core.grouping import grouped
from unskew.report.findings import METRIC_NAMES, Findings
from unskew.report.tables import MISSING, Table, interval, percent, points
from unskew.skew.diagnosis.findings import Skews
from unskew.study.summary import RunSummary, Verdict

FEW_SITES = 12  # few enough to list in a conclusion


def verdict_table(found: Findings, method: str) -> Table:
    """Many sites are listed by gain, the lowest first."""
    verdicts = found.verdicts[method]
    ceilings = [
        e.method for e in found.ranking if e.role == "ceiling" and e.method in found.verdicts
    ]
    rows = [
        [
            verdict.site,
            verdict.verdict,
            METRIC_NAMES[verdict.metric],
            percent(verdict.alone),
            percent(verdict.score),
            points(verdict.gain),
            interval(verdict.low, verdict.high),
            *(percent(found.verdicts[ceiling][place].score) for ceiling in ceilings),
            f"{verdict.rows:,}",
        ]
        for place, verdict in _in_order(verdicts)
    ]
    headers = ["site", "verdict", "score", "alone", method, "gain", "95% interval", *ceilings]
    title = f"Each site with {method}, against training alone{found.qualifier}"
    return Table(title, [*headers, "test rows"], rows, _caveats(found, verdicts), words=3)


def verdict_grid(found: Findings) -> Table:
    """Every method at every site, with the longer of the two lists down the side."""
    cells = {
        method: [f"{v.verdict} {points(v.gain)}" for v in verdicts]
        for method, verdicts in found.verdicts.items()
    }
    sites = [site.name for site in found.example.sites]
    title = "Verdicts and gains in points, for every method"
    if len(cells) >= len(sites):
        return Table(title, ["method", *sites], [[method, *row] for method, row in cells.items()])
    return Table(title, ["site", *cells], list(map(list, zip(sites, *cells.values(), strict=True))))


def skew_table(skews: Skews) -> Table:
    kinds = {
        "labels": skews.label_skew,
        "features": skews.feature_skew,
        "sizes": skews.quantity_skew,
    }
    rows = [
        [
            kind,
            "skewed" if skew.skewed else "within chance",
            listed((f"{entry.name} (site {entry.site})" for entry in skew.differences[:3]), 3),
            f"{skew.score:.2f}",
        ]
        for kind, skew in kinds.items()
    ]
    notes = ["A score is 0 for a random split and 1 at most. unskew diagnose tells more."]
    title = "The training rows, against random shares of the same sizes"
    return Table(title, ["skew in", "finding", "most in", "score"], rows, notes, words=3)


def scores_table(run: RunSummary) -> Table:
    rows = [
        [
            site.name,
            f"{site.n_train:,}",
            f"{site.n_test:,}",
            percent(site.accuracy),
            percent(site.balanced_accuracy),
            MISSING if site.auc is None else f"{site.auc:.3f}",
        ]
        for site in run.sites
    ]
    model = "its own model" if run.test.model == "personal" else "the global model"
    headers = ["site", "training rows", "test rows", "accuracy", "balanced", "AUC"]
    return Table(f"Each site's test rows, scored with {model}", headers, rows)


def _in_order(verdicts: Sequence[Verdict]) -> list[tuple[int, Verdict]]:
    numbered = list(enumerate(verdicts))
    return (
        numbered if len(numbered) <= FEW_SITES else sorted(numbered, key=lambda v: v[1].gain or 0)
    )


def _caveats(found: Findings, verdicts: Sequence[Verdict]) -> list[str]:
    notes = [
        f"Site{'s' * (len(group) > 1)} {listed(verdict.site for verdict in group)}: {caveat}."
        for caveat, group in grouped(verdicts, lambda verdict: verdict.caveat).items()
        if caveat
    ]
    if len(verdicts) > FEW_SITES:
        notes.append(
            "Where nothing truly differs, about 1 site in 20 gets a clear verdict by chance."
        )
    if len(found.seeds) > 1 and not found.partition.startswith("natural"):
        notes.append("Each seed deals other clients, so the verdicts are those of the first.")
    return notes
