"""Table 1 and survival curves over several sites, in two exchanges."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.describe import wording
from unskew.analyses.describe.asking import later
from unskew.analyses.describe.groups import (
    WITHOUT_GROUP,
    group_names,
    too_small,
    with_small_groups_joined,
)
from unskew.analyses.describe.results import Description, Group
from unskew.analyses.describe.rows import count_or_none, missing_by_site, table_rows
from unskew.analyses.describe.survival import SurvivalStudy
from unskew.analyses.describe.table import Columns, ask_pooled, ask_sites, hidden_in_totals
from unskew.analyses.describe.time_grid import check_times
from unskew.analyses.flow import Screening
from unskew.queries.describe.by_site import SmallCells
from unskew.queries.describe.counts import CellCounts, TableLayout
from unskew.queries.describe.follow_up import SurvivalOutset
from unskew.queries.describe.suppression import Limit
from unskew.queries.describe.table import TableCounts
from unskew.queries.selection import Selection


def describe_sites(
    consortium: Consortium,
    selection: Selection,
    columns: Sequence[str],
    by: str | None = None,
    times: Sequence[float] = (),
) -> Description:
    """Describe the selected rows, all together and by group.

    Args:
        consortium: The sites.
        selection: The rows. With its time and its event, there are survival curves too.
        columns: The names of the variables in Table 1.
        by: The name of a variable whose levels are the groups, or None for the sites.
        times: Those at which to give survival. Default: round ones across the follow-up.
    """
    check_times(times)
    unjoined, rules = TableLayout(selection, tuple(columns), by), consortium.rules
    tells_sites, flow = not rules.keeps_results, Screening(consortium, selection, by)

    def first_exchange() -> tuple[TableLayout, CellCounts, Callable, Callable | None]:
        layout = unjoined
        if by and flow.groups is not None:  # which only a repeat knows
            rows, people = flow.groups
            limit = Limit(people=rules.min_cell, rows=rules.min_cell)
            layout = replace(layout, joined=too_small(rows, people, limit))
        small_cells = later(consortium, SmallCells(layout)) if tells_sites and rules.masks else dict
        outset = later(consortium, SurvivalOutset(unjoined)) if selection.time else None
        return layout, consortium.ask(TableCounts(layout)), small_cells, outset

    layout, counts, small_cells, outset = flow.run(first_exchange)
    limit = counts.limit(rules.min_cell)
    if by and rules.masks:
        layout, counts = with_small_groups_joined(layout, counts, limit)
    hidden = hidden_in_totals(counts, layout, rules)
    pooled = ask_pooled(consortium, layout, counts, hidden)
    sites, has_size = None, np.zeros(len(consortium.names), bool)
    if tells_sites:
        sites, has_size = ask_sites(consortium, layout, counts, hidden, small_cells())
    if by:
        has_size = ~hidden.counts[0, 1:] & (counts.rows[0, 1:] > 0)
    study = SurvivalStudy(consortium, layout, outset(), times, has_size, limit) if outset else None
    consortium.finish()

    table = pooled() if by or not sites else Columns.joined([pooled(), sites()])
    names = group_names(layout, counts, consortium.names if tells_sites else ())
    groups = [Group(name, count_or_none(table.rows[0, place])) for place, name in names.items()]
    rows = table_rows(layout, counts, table[list(names)], list(names.values()))
    survival, survival_notes = study.result(names, table.rows[0]) if study else (None, [])
    notes = [*flow.chart.notes, *wording.table_notes(rows, groups, by, rules)]
    if by and WITHOUT_GROUP in names.values():
        notes.append(wording.rows_without_group(by, WITHOUT_GROUP))
    if layout.joined:
        notes.append(wording.joined_groups(names[layout.joined[0]], rules.min_cell))
    if counts.grouped:
        notes.append(wording.grouped_rows())
    return Description(
        flow=flow.chart,
        by=by,
        sites=consortium.names,
        groups=groups,
        rows=rows,
        missing_by_site=missing_by_site(layout, sites(), consortium.names) if sites else (),
        survival=survival,
        methods=wording.methods(rows, survival, rules, is_grouped=counts.grouped > 0),
        notes=[*notes, *survival_notes],
    )
