"""Describing a data frame below the API, and looking the results up."""

from tests.analyses.consortia import consortium_of
from unskew.analyses.describe.describe import describe_sites
from unskew.queries.selection import Selection


def described(frame, by=None, times=(), time=None, event=None, where="", **options):
    """Describe all the other columns, and see that it takes no more than two exchanges."""
    consortium, variables = consortium_of(frame, levels=[by] if by else (), **options)
    columns = [v.name for v in variables if v.name not in (by, time, event)]
    selection = Selection(variables, where, time=time, event=event)
    found = describe_sites(consortium, selection, columns, by, times)
    assert consortium.cost.round_trips <= 2
    return found


def row_of(found, column, group="all", level=""):
    return next(r for r in found.rows if (r.column, r.level, r.group) == (column, level, group))
