"""The sentences of `describe`: for a paper's methods, and for its user."""

from collections.abc import Sequence

from unskew.analyses.describe.results import ALL, Curve, Group, Row, Survival
from unskew.core.errors import listed
from unskew.core.notes import Note, NoteKind
from unskew.privacy.protections import Protections

WITH_MASKS = "Masked sums, over three or more sites, are exact."


def methods(
    rows: Sequence[Row], survival: Survival | None, rules: Protections, *, is_grouped: bool
) -> list[str]:
    sentences = []
    if any(row.kind in ("category", "binary") for row in rows):
        sentences.append("Categories are given as counts, with shares of those who have a value.")
    if any(row.kind in ("number", "date") for row in rows):
        sentences.append(
            "Numbers are given as means with standard deviations, and as medians with quartiles, "
            "which were found from histograms on a grid of three or four significant digits."
        )
    if any(row.difference is not None for row in rows):
        sentences.append(
            "A standardised difference compares a group with all the others, and divides by the "
            "root of the mean of the two variances."
        )
    if survival and survival.curves:
        sentences.append(
            "Survival was estimated by the Kaplan-Meier method from the sites' counts of events and "
            "censorings, with 95% intervals from Greenwood's variance on the log-log scale."
        )
    if survival and survival.log_rank:
        sentences.append("The groups were compared by the log-rank test, stratified by site.")
    if is_grouped:
        sentences.append("Counts are of rows, and the rows were treated as independent.")
    if rules.min_cell > 1:
        sentences.append(
            f"Figures that rest on fewer than {rules.min_cell} people were withheld, together with "
            "others from which they would follow by subtraction."
        )
    return sentences


def table_notes(
    rows: Sequence[Row], groups: Sequence[Group], by: str | None, rules: Protections
) -> list[str]:
    notes: list[str] = []
    if rules.keeps_results:
        lost = "the missing values are" if by else "the results are"
        fix = "" if by else " Give --by for other groups."
        notes.append(Note(f"The sites keep their own results, so {lost} not given by site.{fix}"))
    if blank := [group.name for group in groups if group.size is None]:
        text = (
            f"These groups are blank, because fewer than {rules.min_cell} people of a site are in one "
            f"of them, whose figures would otherwise be the total less the rest: {listed(blank)}."
        )
        notes.append(Note(text, NoteKind.LEFT_OUT, "blank groups"))
    if not rules.masks and rules.min_cell > 1:
        text = (
            "The sums are not masked, so each site withholds its own small cells, and a total that "
            "lacks one is blank. Pooled quartiles are approximate, since a site blurs values that "
            f"fewer than {rules.min_cell} people share. So is a pooled mean whose n is blank. "
            f"{WITH_MASKS}"
        )
        notes.append(Note(text, NoteKind.DOUBT, "unmasked table"))
    everybody = (row for row in rows if row.group == ALL and row.mean is not None)
    if narrow := [r.column for r in everybody if r.median is None and (r.n or 0) >= 100]:
        text = (
            f"No median is given for {listed(narrow)}. If a column's values share their first four "
            "digits, give its low and high in a --schema file."
        )
        notes.append(Note(text, NoteKind.LEFT_OUT, "no median"))
    return notes


def rows_without_group(by: str, group: str) -> Note:
    return Note(
        f"The rows without a value in '{by}' count in '{ALL}' and form the group '{group}', which "
        "no test includes."
    )


def grouped_rows() -> Note:
    text = (
        "With --group the limit on small cells counts people, but all figures are of rows. "
        "Intervals and tests treat the rows as independent, so they may be too sure."
    )
    return Note(text, NoteKind.DOUBT, "rows are not independent")


def joined_groups(name: str, min_cell: int) -> Note:
    text = (
        f"The group '{name}' joins several, because one of them has fewer than {min_cell} people, "
        "whose figures would otherwise be the total less the rest."
    )
    return Note(text, NoteKind.DOUBT, "joined groups")


def too_few_events(rules: Protections) -> Note:
    where = "" if rules.masks else ", at each site unless the sums are masked"
    text = (
        f"There is no survival curve, for which {max(rules.min_cell, 1)} people must have the event, "
        f"and as many be without it{where}."
    )
    return Note(text, NoteKind.LEFT_OUT, "no curve")


def grid(curves: Sequence[Curve], min_cell: int, near: float) -> str:
    """Say how coarse the curves are."""
    whole = (
        f"The curve of everybody has {len(curves[0].steps) - 1} steps, and falls by at most "
        f"{curves[0].largest_drop:.2g} in one."
    )
    if len(curves) > 1:
        largest = max(curve.largest_drop or 0 for curve in curves[1:])
        whole += f" A group's falls by at most {largest:.2g}."
    rule = "Times are rounded up to three or four significant digits."
    if min_cell > 1:
        rule += (
            f" Steps are merged until each has {min_cell} events. An estimate at a time that cannot "
            f"end a step is that of a step within {near:g} of it, or else is blank."
        )
    return f"{whole} {rule}"


def survival_notes(
    survival: Survival,
    without_curve: Sequence[str],
    is_test_partial: bool,
    by: str | None,
    rules: Protections,
) -> list[str]:
    notes: list[str] = []
    if survival.left_out:
        text = (
            f"The survival curves leave out {survival.left_out:,} rows without a value in "
            f"'{survival.time}' or '{survival.event}'."
        )
        notes.append(Note(text, NoteKind.LEFT_OUT, "rows without follow-up"))
    if without_curve:
        text = (
            "These groups have no curve of their own, for lack of people or events, or to hide a "
            f"group that lacks them: {listed(without_curve)}. They count in '{ALL}'."
        )
        notes.append(Note(text, NoteKind.LEFT_OUT, "groups without a curve"))
    if by is None:
        notes.append(Note("There is no log-rank test, which is stratified by site and needs --by."))
    if is_test_partial:
        where = "" if rules.masks else ", and sites with fewer events, at each site by itself"
        text = f"The log-rank test leaves out groups of fewer than {rules.min_cell} people{where}."
        notes.append(Note(text, NoteKind.LEFT_OUT, "partial test"))
    if not rules.masks and rules.min_cell > 1:
        text = (
            "The pooled curves, with their events and numbers at risk, are approximate: without "
            f"masks, a site gives each time to at least {rules.min_cell} people. {WITH_MASKS}"
        )
        notes.append(Note(text, NoteKind.DOUBT, "unmasked curves"))
    return notes
