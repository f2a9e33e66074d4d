"""Queries that the catalogue includes."""

from unskew.queries.describe.by_site import SiteColumns, SmallCells
from unskew.queries.describe.survival import (
    LogRankSums,
    SiteCurves,
    SurvivalOutset,
    SurvivalTables,
)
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
