"""A label without classes: what each site tells of it, and what the schema keeps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.data.schema.messages import ColumnStats, SiteOutline
from unskew.data.schema.scales import odd_scale
from unskew.data.schema.schema import Schema
from unskew.outcomes.base import OutcomeKind
from unskew.outcomes.cox import EVENT


def label_stats(kind: OutcomeKind, y: np.ndarray) -> ColumnStats:
    """Of a site's training labels or, for survival, its event codes. No time is in them."""
    values = y if kind == "regression" else y[:, EVENT]
    with np.errstate(over="ignore", invalid="ignore"):
        mean = values[0] + (values - values[0]).mean()  # exact for a constant label
        moments = [len(values), mean, np.square(values - mean).sum()]
    return ColumnStats(*np.array(moments)[:, None])


def with_label(schema: Schema, kind: OutcomeKind, total: ColumnStats) -> Schema:
    """`total` is that of all the sites. A label from which nothing can be learned is refused."""
    how = schema.reading
    if not total.count[0]:
        raise InputError(
            "Every site withholds its label's summary under --min-cell, as too few of its rows have "
            "one of the label's two values. Add rows, or ask the sites to lower it."
        )
    mean, deviation = float(total.mean[0]), float(np.sqrt(total.squares[0] / total.count[0]))
    if kind == "survival":
        if not mean > 0:
            codes = f"column '{how.event}'" if how.event else "the event code"
            raise InputError(
                f"No training row has an event: {codes} is 0 in all. Write 1 where the event was "
                "observed, and 0 where the row is censored."
            )
        return replace(schema, outcome_kind=kind)
    label = f"The label '{how.label}'" if how.label else "The label"
    if not np.isfinite([mean, deviation]).all():
        raise InputError(f"{label} has numbers too large to add up. Scale them down.")
    if not deviation > 1e-12 * abs(mean):
        raise InputError(f"{label} is {mean:g} in every training row. Predict one that varies.")
    return replace(schema, outcome_kind=kind, label_mean=mean, label_deviation=deviation)


def label_doubts(schema: Schema, outlines: Sequence[SiteOutline]) -> Iterator[Note]:
    """Sites without events, and sites whose label may be in another unit."""
    stats = {o.site: o.label_stats for o in outlines if o.label_stats and o.label_stats.count[0]}
    if schema.outcome_kind == "survival":
        if none := [site for site, own in stats.items() if not own.mean[0]]:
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


def label_line(schema: Schema, total: ColumnStats) -> tuple[str, Sequence[str]]:
    """A title and its items, for the description of a table."""
    reading = schema.reading
    if schema.outcome_kind == "regression":
        scale = [
            f"mean {schema.label_mean:.6g}",
            f"standard deviation {schema.label_deviation:.4g}",
        ]
        return f"Label '{reading.label}', a number", scale
    rows, events = round(total.count[0]), round(total.count[0] * total.mean[0])
    counts = [f"events ({events:,})", f"censored ({rows - events:,})"]
    return f"Time '{reading.time}' and event '{reading.event}'", counts
