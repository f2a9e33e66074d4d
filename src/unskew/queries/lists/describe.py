"""Queries that the catalogue includes."""

from unskew.queries.describe.by_site import SiteColumns, SmallCells
from unskew.queries.describe.follow_up import SurvivalOutset
from unskew.queries.describe.log_rank import LogRankSums
from unskew.queries.describe.survival import SiteCurves, SurvivalTables
from unskew.queries.describe.table import TableCounts, TableNumbers

QUERIES: tuple = (
    TableCounts,
    TableNumbers,
    SmallCells,
    SiteColumns,
    SurvivalOutset,
    SurvivalTables,
    LogRankSums,
    SiteCurves,
)
