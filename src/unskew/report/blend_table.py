"""What `auto` chose: the share of each model at each site."""

from unskew.core.errors import listed
from unskew.report.site_tables import FEW_SITES
from unskew.report.tables import MISSING, TextTable
from unskew.runs.files.summary import RunSummary

NEW_SITE = "a new site"


def blend_table(run: RunSummary, where: str = "") -> TextTable:
    assert run.chosen is not None
    sites = run.chosen.get("sites", {})
    blends = [(NEW_SITE, run.chosen["shared"]), *list(sites.items())[:FEW_SITES]]
    names = list(dict.fromkeys(name for _, shares in blends for name in shares))
    rows = [
        [site, *(f"{shares[name]:.0%}" if name in shares else MISSING for name in names)]
        for site, shares in blends
    ]
    notes = [run.chosen["why"]]
    notes += [f"Group {n}: {listed(own, 8)}." for n, own in enumerate(run.chosen["groups"], 1)]
    if not sites:
        notes.append("Real sites keep their own shares to themselves.")
    elif len(sites) > FEW_SITES:
        notes.append(f"These are the first {FEW_SITES} of {len(sites):,} sites.")
    return TextTable(f"Each model's share in {run.method}{where}", ["site", *names], rows, notes)
