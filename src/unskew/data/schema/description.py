"""Telling the user how the table was understood, and what looks wrong with it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from unskew.core.errors import listed
from unskew.core.notes import Note, NoteKind
from unskew.data.names import matching, value_key
from unskew.data.schema.codings import column_notes, label_notes
from unskew.data.schema.label import label_doubts
from unskew.data.schema.messages import (
    ColumnCounts,
    LeakSigns,
    RowSummary,
    SiteOutline,
    SummaryRequest,
)
from unskew.data.schema.scales import odd_scale
from unskew.data.schema.schema import Schema

MOST_SHOWN = 12
FEWEST_CHANCE_CHANGES = 10
GIVEAWAY_SHARE = 0.05
SORTED_INTO = {
    "classes": "their classes",
    "regression": "low and high labels",
    "survival": "events and censored ones",
}


def class_line(schema: Schema, outlines: Sequence[SiteOutline]) -> tuple[str, Sequence[str]]:
    counts = _class_counts(outlines)
    classes = [f"{name} ({counts[value_key(name)]:,})" for name in schema.classes]
    label = listed(matching(schema.reading.label or "", schema.headers))
    all_told = counts.total() == sum(outline.rows for outline in outlines)
    return f"Label '{label}'", classes if all_told else schema.classes


def describe_table(
    schema: Schema,
    label: tuple[str, Sequence[str]],
    outlines: Sequence[SiteOutline],
    censuses: Mapping[str, ColumnCounts],
    asked: SummaryRequest,
    summaries: Sequence[RowSummary],
) -> str:
    rows = sum(outline.rows for outline in outlines)
    features = schema.features
    withheld = {
        name: rows - censuses[name].blanks - sum(sum(s.categories[i].values()) for s in summaries)
        for i, name in enumerate(asked.categories)
    }
    lines = {
        label[0]: label[1],
        "Numbers, standardised": [f.name for f in features if f.kind == "number"],
        "Dates, as standardised days": [f.name for f in features if f.kind == "date"],
        "Categories": [
            f"{f.name} ({listed(f.categories, 3)})" for f in features if f.kind == "category"
        ],
        "Missing": [
            f"{f.name} ({censuses[f.name].blanks:,})" for f in features if censuses[f.name].blanks
        ],
        f"Withheld, as fewer than {asked.min_category} rows of their site share the value": [
            f"{f.name} ({withheld[f.name]:,})" for f in features if f.marks_other
        ],
    }
    shown = [f"  {title}: {listed(items, MOST_SHOWN)}" for title, items in lines.items() if items]
    sizes = f"Columns used: {len(features):,}. Model inputs: {schema.shape[0]:,}."
    return "\n".join([f"{sizes} In the {rows:,} training rows:", *shown])


def table_warnings(
    schema: Schema,
    outlines: Sequence[SiteOutline],
    censuses: Mapping[str, ColumnCounts],
    asked: SummaryRequest,
    summaries: Sequence[RowSummary],
) -> tuple[str, ...]:
    used = {feature.name for feature in schema.features}
    rows = np.array([outline.rows for outline in outlines])
    signs = [summary.signs for summary in summaries if summary.signs is not None]
    identifying = rows @ np.array([own.identifies for own in signs]) > rows.sum() / 2
    sorts = dict.fromkeys(_giveaways(signs), SORTED_INTO[schema.outcome_kind])
    times = [summary.time_signs for summary in summaries if summary.time_signs is not None]
    sorts |= dict.fromkeys(_giveaways(times), "short and long times")
    warnings: list[str] = []
    for place, name in enumerate((*asked.numbers, *asked.categories)):
        drop = f"leave it out with --drop '{name}'."
        if censuses[name].blanks == rows.sum():
            text = "is empty in every training row, and is left out."
        elif name not in used and identifying[place]:
            text = "looks like an identifier or free text: left out."
        elif name not in used:
            text = (
                f"is left out: at no site do {asked.min_category} training rows share a value. "
                "--min-category sets that threshold."
            )
        elif identifying[place]:
            text = f"looks like an identifier. If it is one, {drop}"
        elif place in sorts:
            text = (
                f"gives the label away: it alone sorts the training rows into {sorts[place]}. "
                f"If it is not known when a prediction is needed, {drop}"
            )
        else:
            continue
        kind = NoteKind.DOUBT if name in used else NoteKind.LEFT_OUT
        warnings.append(Note(f"Column '{name}' {text}", kind, f"column {name}"))
    scales = _scale_warnings(outlines, censuses, asked, summaries)
    warnings += [text for name, text in scales if not identifying[asked.numbers.index(name)]]
    warnings += column_notes(outlines, asked, summaries)
    return (*warnings, *_label_warnings(schema, outlines), *label_doubts(schema, outlines))


def _giveaways(signs: Sequence[LeakSigns]) -> list[int]:
    """The places of the columns along which the label hardly ever changes."""
    if (chance := sum(own.chance_changes for own in signs)) < FEWEST_CHANCE_CHANGES:
        return []
    changes = np.sum([own.label_changes for own in signs], 0)
    return np.flatnonzero(changes <= GIVEAWAY_SHARE * chance).tolist()


def _scale_warnings(
    outlines: Sequence[SiteOutline],
    censuses: Mapping[str, ColumnCounts],
    asked: SummaryRequest,
    summaries: Sequence[RowSummary],
) -> Iterator[tuple[str, str]]:
    stats = {o.site: summary.moments for o, summary in zip(outlines, summaries, strict=True)}
    for place, name in enumerate(asked.numbers):
        if censuses[name].few_numbers or censuses[name].dated:
            continue
        if odd := odd_scale(stats, place):
            text = (
                f"Column '{name}' averages {odd}. Check that the unit is the same. If a number "
                f"stands for a missing value, say so as in --missing '{name}=0'."
            )
            yield name, Note(text, NoteKind.DOUBT, f"unit of {name}")


def _class_counts(outlines: Sequence[SiteOutline]) -> Counter[str]:
    spelled: Counter[str] = Counter()
    for outline in outlines:
        spelled.update(outline.classes)
    counts: Counter[str] = Counter()
    for name, count in spelled.items():
        counts[value_key(name)] += count
    return counts


def _label_warnings(schema: Schema, outlines: Sequence[SiteOutline]) -> list[str]:
    counts = _class_counts(outlines)
    held = {o.site: [name for name, rows in o.classes.items() if rows] for o in outlines}
    label = listed(matching(schema.reading.label or "", schema.headers))
    warnings = label_notes(label, schema.classes, held)
    all_told = counts.total() == sum(outline.rows for outline in outlines)  # sites may hide them
    if all_told and (untrained := [name for name in schema.classes if not counts[value_key(name)]]):
        warnings.append(f"No training row has these classes: {listed(untrained)}.")
    return warnings
