"""Numbers that seem to be in another unit than the codebook's, in all of a file or in part of it."""

import math
from typing import NamedTuple

import numpy as np

from unskew.data.checks.fit.expected import USED_AS_THEY_STAND, Cells
from unskew.data.checks.fit.findings import Finding, Kind, rows_have
from unskew.data.checks.fit.quantities import WELL_KNOWN_FACTORS, Quantity, Unit, quantity_of
from unskew.data.names import value_key
from unskew.data.schema.codebook import ColumnEntry
from unskew.data.schema.scales import UNIT_GAP

FEWEST_ROWS, FEWEST_VALUES = 5, 3  # fewer different values are codes or slips
NEARLY_ALL = 0.8
SMALLEST_PART = 0.01  # of a file, in a unit that the column's name makes likely
SMALLEST_GROUP = 0.05  # of a file, in any other unit
WELL_APART = 2.1  # the ratio between two units' typical values, above which a file can show both
NARROW = 2.5  # the ratio of the ninth decile to the first, in a measurement such as blood pressure
BEYOND_CASE_MIX = 5  # the ratio of two sites' means, as of adults' and children's ages
CORNER = 1 / 6  # of the codebook's range
HOW_TO_CONVERT = (
    "In a spreadsheet, fill a new column with a formula such as {formula}, where B2 is the old "
    "value, and keep empty cells empty. Paste the results over the old values as values, and save "
    "the file. Convert the files that you later predict for in the same way."
)
ASK_FOR_THE_UNIT = "Ask the coordinator which unit is meant, and convert the values in the file."


class Suspicion(NamedTuple):
    """The rows that seem to be in another unit, why, and what to do."""

    rows: np.ndarray
    text: str
    advice: str = ASK_FOR_THE_UNIT
    is_problem: bool = True


def other_unit(cells: Cells, values: np.ndarray) -> tuple[Finding, np.ndarray] | None:
    """Return a finding and its rows, if the `values` suggest another unit. NaN is left out."""
    entry, known = cells.expected.entry, values[~np.isnan(values)]
    if len(known) < FEWEST_ROWS or len(np.unique(known)) < FEWEST_VALUES:
        return None
    quantity = quantity_of(cells.expected.name)
    found = (quantity and _in_known_unit(quantity, entry, values)) or _off_the_scale(entry, values)
    is_typical = quantity is not None and quantity.unit_of(float(np.median(known))) is not None
    if cells.expected.role != "time":  # times of follow-up bunch at the start and at the end
        found = found or _in_two_groups(entry, values)
        found = found or (None if is_typical else _in_a_corner(entry, values))
    if found is None:
        return None
    finding = cells.finding(
        Kind.OTHER_UNIT,
        found.rows,
        found.text,
        found.advice,
        is_problem=found.is_problem,
        if_allowed=USED_AS_THEY_STAND,
    )
    return finding, found.rows


def _in_known_unit(quantity: Quantity, entry: ColumnEntry, values: np.ndarray) -> Suspicion | None:
    """Look for values that are typical in another of the quantity's units."""
    is_known, median = ~np.isnan(values), float(np.nanmedian(values))
    usual = quantity.unit_of(median)
    meant = _codebook_unit(quantity, entry, usual)
    if (wanted := meant or usual) is None:
        return None
    for unit in (unit for unit in quantity.units if unit != wanted):
        rows = _rows_in(quantity, unit, wanted, values)
        if (
            rows is None
            and meant
            and unit == usual
            and _fits_once_converted(entry, unit, meant, median)
        ):
            rows = is_known
        if rows is not None:
            others = "The study expects" if meant else "The other rows seem to be in"
            text = (
                f"{rows_have(rows.sum())} values of about {np.median(values[rows]):.3g}, which look "
                f"like {unit.name}. {others} {wanted.name}."
            )
            return Suspicion(rows, text, _conversion(unit, wanted))
    if meant is None and wanted != quantity.units[0]:
        text = f"Its values look like {wanted.name}, and the study does not say which unit it uses."
        return Suspicion(is_known, text, "Check with the coordinator.", is_problem=False)
    return None


def _codebook_unit(quantity: Quantity, entry: ColumnEntry, usual: Unit | None) -> Unit | None:
    """Tell which unit an entry means. Of several that its bounds allow, the file's `usual` counts."""
    if entry.unit is not None:
        key = value_key(entry.unit).replace("μ", "u")
        for unit in quantity.units:
            if key == value_key(unit.name).replace("μ", "u"):
                return unit
    if entry.mean is not None:
        return quantity.unit_of(entry.mean)
    low, high = entry.bounds
    allowed = [
        unit
        for unit in quantity.units
        if (entry.high is None or high <= unit.highest)
        and low <= quantity.typical_in(unit)[1]
        and quantity.typical_in(unit)[0] <= high
    ]
    if quantity.has_usual_unit and entry.high is None and entry.unit is None:
        return quantity.units[0]
    if usual in allowed:
        return usual if len(allowed) == 1 else None
    return allowed[0] if allowed else None


def _rows_in(quantity: Quantity, unit: Unit, wanted: Unit, values: np.ndarray) -> np.ndarray | None:
    """Mark the rows in `unit`, if a clear gap parts them from others that are in the `wanted` one."""
    (_, below), (above, _) = sorted(map(quantity.typical_in, (unit, wanted)))
    cut, is_positive = math.sqrt(below * above), values > 0
    rows = is_positive & ((values < cut) == (unit.factor > wanted.factor))
    own, others = values[rows], values[is_positive & ~rows]
    if above < WELL_APART * below or len(own) < max(FEWEST_ROWS, SMALLEST_PART * len(others)):
        return None
    if not len(others) or len(np.unique(own)) < FEWEST_VALUES:
        return None
    near_the_cut = np.count_nonzero((values > cut / 1.15) & (values < cut * 1.15))
    medians = [quantity.unit_of(float(np.median(part))) for part in (own, others)]
    is_parted = 5 * near_the_cut < min(len(own), len(others))
    return rows if is_parted and medians == [unit, wanted] else None


def _fits_once_converted(entry: ColumnEntry, unit: Unit, meant: Unit, median: float) -> bool:
    """Tell whether converting brings a median near the codebook's mean, if it gives one."""
    converted = (median - unit.zero) * unit.factor / meant.factor + meant.zero
    return entry.mean is None or 2 / 3 < converted / entry.mean < 3 / 2


def _conversion(unit: Unit, wanted: Unit) -> str:
    factor = unit.factor / wanted.factor
    verb, step = ("multiply", f"*{factor:.4g}") if factor > 1 else ("divide", f"/{1 / factor:.4g}")
    start = f"(B2-{unit.zero:g})" if unit.zero else "B2"
    formula = f"={start}{step}" + (f"+{wanted.zero:g}" if wanted.zero else "")
    how = "" if unit.zero or wanted.zero else f": {verb} them by {step[1:]}"
    return f"If so, convert them to {wanted.name}{how}. {HOW_TO_CONVERT.format(formula=formula)}"


def _off_the_scale(entry: ColumnEntry, values: np.ndarray) -> Suspicion | None:
    """Suspect a column that lies beyond its bounds, or whose mean and spread are both a multiple."""
    known, (low, high) = values[~np.isnan(values)], entry.bounds
    first, median, third = np.quantile(known, [0.25, 0.5, 0.75]).tolist()
    is_outside = max((known < low).mean(), (known > high).mean()) >= NEARLY_ALL
    scale, fitting = entry.range_in_words, _factors_that_fit(entry, known)
    is_problem = True
    if not is_outside:
        if entry.mean is None or entry.deviation is None or min(entry.mean, median) <= 0:
            return None
        factor = entry.mean / median
        spread = factor * (third - first) / 1.349 / entry.deviation  # as of a normal distribution
        is_far = abs(median - entry.mean) > UNIT_GAP * entry.deviation
        if not (is_far and max(factor, 1 / factor) >= 1.8 and 1 / 3 < spread < 3):
            return None
        scale = f"about {entry.mean:g} {entry.unit or ''}".rstrip()
        is_problem = bool(fitting) or max(factor, 1 / factor) > BEYOND_CASE_MIX
    text = f"Its values are about {median:.3g}, and the codebook expects {scale}."
    return Suspicion(~np.isnan(values), text, fitting + ASK_FOR_THE_UNIT, is_problem)


def _factors_that_fit(entry: ColumnEntry, known: np.ndarray) -> str:
    """Name up to three well-known factors that bring the values to the codebook's scale."""
    (low, high), fitting = entry.bounds, []
    for factor, words in WELL_KNOWN_FACTORS.items():
        for verb, converted in (("Multiplying", known * factor), ("Dividing", known / factor)):
            is_inside = ((low <= converted) & (converted <= high)).mean() > 0.98
            if is_inside and (not entry.mean or 0.8 < converted.mean() / entry.mean < 1.25):
                fitting.append(f"{verb} by {factor:g} would fit ({words}). ")
    return "".join(fitting) if len(fitting) <= 3 else ""


def _in_two_groups(entry: ColumnEntry, values: np.ndarray) -> Suspicion | None:
    """Suspect two narrow groups of many values, of which one is several times the other."""
    ordered = np.sort(values[values > 0])
    fewest = max(2 * FEWEST_ROWS, int(SMALLEST_GROUP * len(ordered)))
    if len(ordered) < 2 * fewest:
        return None
    middle = ordered[fewest - 1 : len(ordered) - fewest + 1]
    cut = middle[1:][np.argmax(middle[1:] / middle[:-1])]
    lower, upper = ordered[ordered < cut], ordered[ordered >= cut]
    if min(len(np.unique(lower)), len(np.unique(upper))) < 2 * FEWEST_ROWS:
        return None
    if not (cut > 1.5 * lower[-1] and _is_narrow(lower) and _is_narrow(upper)):
        return None
    small, large = float(np.median(lower)), float(np.median(upper))
    if large < 4 * small:
        return None
    is_lower = len(lower) < len(upper)
    if (centre := entry.centre) is not None and centre > 0:
        is_lower = centre > math.sqrt(small * large)
    rows = (values > 0) & ((values < cut) == is_lower)
    own, others = (small, large) if is_lower else (large, small)
    text = (
        f"{rows_have(rows.sum())} values of about {own:.3g} and the others about {others:.3g}, with "
        "none between, as if the file had two units."
    )
    return Suspicion(rows, text)


def _in_a_corner(entry: ColumnEntry, values: np.ndarray) -> Suspicion | None:
    """Remark on a narrow measurement at the bottom of its range, which may just be generous."""
    known = values[~np.isnan(values)]
    if entry.high is None or entry.mean is not None or len(np.unique(known)) < 2 * FEWEST_ROWS:
        return None
    if not (_is_narrow(known) and np.quantile(known, 0.95) < CORNER * entry.high):
        return None
    text = (
        f"Its values are about {np.median(known):.3g}, which is small for the codebook's "
        f"{entry.range_in_words}."
    )
    return Suspicion(~np.isnan(values), text, "Check that the unit is right.", is_problem=False)


def _is_narrow(values: np.ndarray) -> bool:
    first, ninth = np.quantile(values, [0.1, 0.9])
    return bool(first > 0 and ninth < NARROW * first)
