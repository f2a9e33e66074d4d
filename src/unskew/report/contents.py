"""Which tables a run or a comparison gets, in the terminal and in exports."""

from collections.abc import Sequence

from unskew.report.conclusion import conclusion
from unskew.report.findings import Findings
from unskew.report.method_tables import fairness_table, overview_table, ranking_table, sweep_table
from unskew.report.site_tables import FEW_SITES, verdict_table
from unskew.report.tables import Table

Block = str | Table


def tables_of(found: Findings) -> dict[str, Table]:
    """By name. A long list of sites is left to the page and to `verdicts.csv`."""
    few = len(found.example.sites) <= FEW_SITES
    tables = {
        "verdicts": verdict_table(found, found.featured) if found.featured and few else None,
        "ranking": ranking_table(found),
        "sites": fairness_table(found),
        "sweep": sweep_table(found),
    }
    return {name: table for name, table in tables.items() if table}


def all_tables(partitions: Sequence[Findings]) -> list[Table]:
    overview = [overview_table(partitions)] if len(partitions) > 1 else []
    return overview + [table for found in partitions for table in tables_of(found).values()]


def blocks(partitions: Sequence[Findings]) -> list[Block]:
    """What is printed: the conclusions, and then the tables."""
    words = [
        "\n".join([f"Under {found.partition}:"] * (len(partitions) > 1) + sentences)
        for found in partitions
        if (sentences := conclusion(found))
    ]
    return [*words, *all_tables(partitions)]
