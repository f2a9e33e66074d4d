"""Telling the user how the table was understood, and what looks wrong with it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from unskew.core.errors import listed
from unskew.data.names import is_number, matching, value_key
from unskew.data.schema.messages import Census, Measure, Outline, Summary
from unskew.data.schema.schema import Schema

MOST_SHOWN = 12
FEWEST_CHANCE_CHANGES = 10
GIVEAWAY_SHARE = 0.05
FEWEST_COMPARED_ROWS = 20
UNIT_GAP = 2.5  # in standard deviations


def describe_table(
    schema: Schema,
    outlines: Sequence[Outline],
    censuses: Mapping[str, Census],
    asked: Measure,
    summaries: Sequence[Summary],
) -> str:
    counts = _class_counts(outlines)
    classes = [f"{name} ({counts[value_key(name)]:,})" for name in schema.classes]
    label = listed(matching(schema.reading.label or "", schema.headers))
    rows = sum(outline.rows for outline in outlines)
    features = schema.features
    withheld = {
        name: rows - censuses[name].blanks - sum(sum(s.categories[i].values()) for s in summaries)
        for i, name in enumerate(asked.categories)
    }
    lines = {
        f"Label '{label}'": classes if counts.total() == rows else list(schema.classes),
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
    outlines: Sequence[Outline],
    censuses: Mapping[str, Census],
    asked: Measure,
    summaries: Sequence[Summary],
) -> tuple[str, ...]:
    used = {feature.name for feature in schema.features}
    rows = np.array([outline.rows for outline in outlines])
    signs = [summary.signs for summary in summaries if summary.signs is not None]
    identifying = rows @ np.array([own.identifies for own in signs]) > rows.sum() / 2
    changes = np.sum([own.label_changes for own in signs], 0)
    chance = sum(own.chance_changes for own in signs)
    warnings = []
    for place, name in enumerate((*asked.numbers, *asked.categories)):
        drop = f"leave it out with --drop '{name}'."
        if censuses[name].blanks == rows.sum():
            warnings.append(f"Column '{name}' is empty in every training row, and is left out.")
        elif name not in used and identifying[place]:
            warnings.append(f"Column '{name}' looks like an identifier or free text: left out.")
        elif name not in used:
            warnings.append(
                f"Column '{name}' is left out: at no site do {asked.min_category} training rows "
                "share a value. --min-category sets that threshold."
            )
        elif identifying[place]:
            warnings.append(f"Column '{name}' looks like an identifier. If it is one, {drop}")
        elif chance >= FEWEST_CHANCE_CHANGES and changes[place] <= GIVEAWAY_SHARE * chance:
            warnings.append(
                f"Column '{name}' gives the label away: it alone sorts the training rows into "
                f"their classes. If it is not known when a prediction is needed, {drop}"
            )
    scales = _scale_warnings(outlines, censuses, asked, summaries)
    warnings += [text for name, text in scales if not identifying[asked.numbers.index(name)]]
    warnings += _spelling_warnings(outlines, asked, summaries)
    return (*warnings, *_label_warnings(schema, outlines))


def _scale_warnings(
    outlines: Sequence[Outline],
    censuses: Mapping[str, Census],
    asked: Measure,
    summaries: Sequence[Summary],
) -> Iterator[tuple[str, str]]:
    """Where a site's numbers are a multiple of the middle site's, and far outside their spread."""
    counts, means, squares = (
        np.array([getattr(summary.moments, field) for summary in summaries])
        for field in ("count", "mean", "squares")
    )
    for place, name in enumerate(asked.numbers):
        sites = np.flatnonzero(counts[:, place] >= FEWEST_COMPARED_ROWS)
        if len(sites) < 2 or censuses[name].few_numbers or censuses[name].dated:
            continue
        mean, spread = means[sites, place], np.sqrt(squares[sites, place] / counts[sites, place])
        middle = np.argsort(mean)[len(sites) // 2]
        gap = np.abs(mean - mean[middle])
        far = gap > UNIT_GAP * np.maximum(spread, spread[middle])
        if (odd := far & (gap > np.minimum(np.abs(mean), abs(mean[middle])))).any():
            first = odd.argmax()
            there, usual = (
                f"{mean[i]:.3g} at site {outlines[sites[i]].site}" for i in (first, middle)
            )
            text = (
                f"Column '{name}' averages {there} but {usual}. Check that the unit is the same. If "
                f"a number stands for a missing value, say so as in --missing '{name}=0'."
            )
            yield name, text


def _spelling_warnings(
    outlines: Sequence[Outline], asked: Measure, summaries: Sequence[Summary]
) -> Iterator[str]:
    """Where a site shares none of its few categories with any other, as with M and Male."""
    for place, name in enumerate(asked.categories):
        lists = [list(summary.categories[place]) for summary in summaries]
        holders = Counter(key for own in lists for key in set(map(value_key, own)))
        plural = [site for site, own in enumerate(lists) if 1 < len(own) <= MOST_SHOWN]
        apart = [site for site in plural if all(holders[value_key(v)] == 1 for v in lists[site])]
        if apart and len(plural) > 1:
            odd, usual = apart[0], next(site for site in plural if site != apart[0])
            yield (
                f"Column '{name}' has {listed(lists[odd])} at site {outlines[odd].site}, but "
                f"{listed(lists[usual])} at site {outlines[usual].site}. If these mean the same, "
                "write them alike."
            )


def _class_counts(outlines: Sequence[Outline]) -> Counter[str]:
    spelled: Counter[str] = Counter()
    for outline in outlines:
        spelled.update(outline.classes)
    counts: Counter[str] = Counter()
    for name, count in spelled.items():
        counts[value_key(name)] += count
    return counts


def _label_warnings(schema: Schema, outlines: Sequence[Outline]) -> list[str]:
    counts, warnings = _class_counts(outlines), []
    keys = list(map(value_key, schema.classes))
    synonyms = ({"yes", "y", "true"}, {"no", "n", "false"})
    if len(set(map(is_number, keys))) > 1 or any(len(group & set(keys)) > 1 for group in synonyms):
        warnings.append(
            f"The label is written in more than one way: {listed(schema.classes, MOST_SHOWN)}. Each "
            "is a class of its own. If some mean the same, write them alike."
        )
    held = {o.site: [name for name, rows in o.classes.items() if rows] for o in outlines}
    holders = Counter(value_key(name) for own in held.values() for name in own)
    apart = [
        site for site, own in held.items() if own and all(holders[value_key(n)] == 1 for n in own)
    ]
    if len(apart) == 1 and 2 * len(held[apart[0]]) == len(keys) > 2 and not warnings:
        warnings.append(
            f"The label is {listed(held[apart[0]])} at site {apart[0]} and at no other. If these "
            "mean what the others' labels do, write them alike."
        )
    all_told = counts.total() == sum(outline.rows for outline in outlines)  # sites may hide them
    if all_told and (untrained := [name for name in schema.classes if not counts[value_key(name)]]):
        warnings.append(f"No training row has these classes: {listed(untrained)}.")
    return warnings
