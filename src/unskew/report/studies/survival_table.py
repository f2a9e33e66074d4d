"""The table of Kaplan-Meier estimates, laid out like Table 1."""

from unskew.analyses.describe.results import Curve, Description, Survival, SurvivalPoint
from unskew.analyses.estimate.results import Test
from unskew.core.notes import as_note
from unskew.outcomes.base import MISSING
from unskew.report.studies.journal import Line, in_panels, table_of
from unskew.report.studies.numbers import chi2_phrase, count_text, fixed, time_text
from unskew.report.studies.participants import unit_of
from unskew.report.studies.table1 import by_phrase, group_label, shown_groups
from unskew.report.tables import TextTable

NOT_REACHED = "NR"


def survival_table(description: Description, min_cell: int) -> list[TextTable]:
    """Return the table's panels, of which there are none without curves."""
    survival = description.survival
    if survival is None or not (curves := shown_curves(description)):
        return []
    lines = [
        Line(
            f"{unit_of(description.flow).capitalize()}s", [count_text(curve.n) for curve in curves]
        ),
        Line("Events", [count_text(curve.events) for curve in curves]),
    ]
    if any(curve.median is not None for curve in curves):
        lines.append(Line("Median survival (95% CI)", list(map(_median, curves))))
    is_open = any(NOT_REACHED in cell for cell in lines[-1].cells)
    notes = [f"CI, confidence interval{(f'; {NOT_REACHED}, not reached' if is_open else '')}."]
    at_times = {
        f"{survival.time} = {time_text(time)}": [curve.at_times[place] for curve in curves]
        for place, time in enumerate(survival.times)
        if time or curves[0].at_times[place].survival != 1
    }
    lines.append(Line("Survival, % (95% CI)"))
    lines += [Line(at, list(map(_percent, points)), True) for at, points in at_times.items()]
    lines.append(Line("Number at risk"))
    lines += [
        Line(at, [count_text(point.at_risk) for point in points], True)
        for at, points in at_times.items()
    ]
    notes += [*log_rank_sentences(survival), survival.grid]
    if survival.left_out:
        notes.append(f"Left out for lack of a time or an event: {survival.left_out:,}.")
    if any(as_note(note).topic == "unmasked curves" for note in description.notes):
        notes.append(
            "Figures over several sites are approximate, as each site coarsened its times."
        )
    title = f"Kaplan-Meier estimates of survival{by_phrase(description)}"
    headers = ["", *(group_label(description, curve.group) for curve in curves)]
    table = table_of(title, headers, lines, notes)
    return in_panels(table, len(curves) - 1, "groups" if description.by else "sites", min_cell)


def shown_curves(description: Description) -> list[Curve]:
    groups = set(shown_groups(description))
    curves = description.survival.curves if description.survival else ()
    return [curve for curve in curves if curve.group in groups]


def log_rank_sentences(survival: Survival) -> list[str]:
    if (test := survival.log_rank) is None:
        return []
    found = chi2_phrase(Test(test.statistic, test.freedom, test.p))
    return [f"Log-rank test{', stratified by site' * test.stratified}: {found}."]


def _median(curve: Curve) -> str:
    times = curve.median, curve.median_low, curve.median_high
    median, low, high = (
        MISSING if is_withheld else NOT_REACHED if time is None else time_text(time)
        for time, is_withheld in zip(times, curve.medians_withheld, strict=True)
    )
    between = MISSING if curve.median_low is None else f"{low} to {high}"
    return median if curve.median is None else f"{median} ({between})"


def _percent(point: SurvivalPoint) -> str:
    if point.survival is None:
        return MISSING
    if point.low is None or point.high is None:
        return fixed(100 * point.survival, 1)
    percents = (fixed(100 * share, 1) for share in (point.survival, point.low, point.high))
    return "{} ({} to {})".format(*percents)
