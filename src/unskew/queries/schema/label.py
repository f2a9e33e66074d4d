"""A label without classes: its scale in the schema, and what looks wrong with it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.core.moments import ColumnStats
from unskew.core.notes import Note, NoteKind
from unskew.data.schema.scales import odd_scale
from unskew.data.schema.schema import Schema
from unskew.outcomes.base import OutcomeKind

SCALE_BITS = 24  # that are kept of the standard deviation


def with_label(schema: Schema, kind: OutcomeKind, total: ColumnStats, rows: int) -> Schema:
    """Add the label's scale over all the sites' `rows`. Refuse one that can teach nothing."""
    how, count = schema.reading, total.count[0]
    if kind == "survival":
        if count == rows and not total.mean[0] > 0:
            codes = f"column '{how.event}'" if how.event else "the event code"
            raise InputError(
                f"No training row has an event: {codes} is 0 in all. Write 1 where the event was "
                "observed, and 0 where the row is censored."
            )
        return replace(schema, outcome_kind=kind)
    label = f"The label '{how.label}'" if how.label else "The label"
    mean, deviation = float(total.mean[0]), float(np.sqrt(total.squares[0] / max(count, 1)))
    if not np.isfinite([mean, deviation]).all():
        raise InputError(f"{label} has numbers too large to add up. Scale them down.")
    if deviation > 1e-12 * abs(mean):
        # The last digits depend on who holds which row, and boost's trees must not.
        step = math.ldexp(1, math.frexp(deviation)[1] - SCALE_BITS)
        mean, deviation = (round(value / step) * step for value in (mean, deviation))
        return replace(schema, outcome_kind=kind, label_mean=mean, label_deviation=deviation)
    if count < rows:
        raise InputError(
            f"{label} varies among too few people at each site for its scale to be told. Add rows, "
            "or give its scale in a --schema file."
        )
    raise InputError(f"{label} is {mean:g} in every training row. Predict one that varies.")


def label_doubts(schema: Schema, by_site: Mapping[str, ColumnStats]) -> Iterator[Note]:
    """Warn of sites without events, and of sites whose label may be in another unit."""
    stats = {site: moments for site, moments in by_site.items() if moments.count[0]}
    if schema.outcome_kind == "survival":
        if none := [site for site, told in stats.items() if not told.mean[0]]:
            text = (
                f"No training row has an event at these sites: {listed(none)}. Their rows teach "
                f"the model nothing. Check that '{schema.reading.event}' is 1 for an event there."
            )
            yield Note(text, NoteKind.DOUBT, "sites without events")
    elif odd := odd_scale(stats, 0):
        text = (
            f"The label '{schema.reading.label}' averages {odd}. Check that the unit is the same."
        )
        yield Note(text, NoteKind.DOUBT, "unit of the label")


def label_line(schema: Schema, total: ColumnStats, rows: int) -> tuple[str, Sequence[str]]:
    """Return a title and its items, for the description of a table."""
    reading = schema.reading
    if schema.outcome_kind == "regression":
        scale = [
            f"mean {schema.label_mean:.6g}",
            f"standard deviation {schema.label_deviation:.4g}",
        ]
        return f"Label '{reading.label}', a number", scale
    told, events = round(total.count[0]), round(total.count[0] * total.mean[0])
    counts = [f"events ({events:,})", f"censored ({told - events:,})"]
    if told < rows:
        counts.append(f"not counted, at sites with too few of either ({rows - told:,})")
    return f"Time '{reading.time}' and event '{reading.event}'", counts
