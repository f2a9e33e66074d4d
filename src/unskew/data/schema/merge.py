"""The coordinator's side. It sees no data, only the sites' replies to two questions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.core.tree import payload_bytes
from unskew.data import limits
from unskew.data.column_sets import lacking_columns
from unskew.data.dataset import with_absent_numbers
from unskew.data.items import check_same_parts
from unskew.data.names import (
    check_named,
    header_key,
    is_number,
    matching,
    merge_spellings,
    usual_order,
    value_key,
)
from unskew.data.read_options import ReadOptions
from unskew.data.schema.description import class_line, describe_table, table_warnings
from unskew.data.schema.label import label_line, with_label
from unskew.data.schema.messages import (
    ColumnCounts,
    ColumnStats,
    OutlineRequest,
    Question,
    RowSummary,
    SiteOutline,
    SummaryRequest,
)
from unskew.data.schema.public import public_arrays, public_table
from unskew.data.schema.saved import with_saved_schema
from unskew.data.schema.schema import Agreement, Feature, Schema
from unskew.data.schema.site_summary import pooled

Ask = Callable[[Question], Sequence[Any]]

MOST_WHOLE_NUMBER_CLASSES = 20


def merge_schema(
    ask: Ask, reading: ReadOptions, normalize: bool = False, saved: Schema | None = None
) -> Agreement:
    """`ask(question)` gives every site's answer, in the sites' order. `saved` is that of `--schema`
    or `--init`."""
    spent = {"bytes_up": 0, "bytes_down": 0, "round_trips": 0}

    def counted(question: Question) -> Sequence[Any]:
        replies = list(ask(question))
        spent["bytes_up"] += payload_bytes(replies)
        spent["bytes_down"] += payload_bytes(question) * len(replies)
        spent["round_trips"] += 1
        return replies

    public = saved if saved and saved.public else None
    outlines: Sequence[SiteOutline] = counted(OutlineRequest(public is not None))
    _check_alike(outlines, "form", "Give every site the same kind of data.")
    _check_alike(outlines, "outcome", "Give every site the same --outcome.")
    if public and outlines[0].form == "table":
        agreement = public_table(public, outlines, reading)
    elif public:
        agreement = public_arrays(public, _arrays(outlines, (), None), outlines[0], normalize)
    elif outlines[0].form == "table":
        agreement = _table(outlines, counted, reading)
    else:
        agreement = Agreement(
            _labelled(
                _arrays(outlines, _classes(outlines), counted if normalize else None), outlines
            )
        )
    agreement = with_saved_schema(agreement, None if public else saved)
    spent["bytes_down"] += payload_bytes(agreement.schema) * len(outlines)
    return replace(agreement, **spent)  # type: ignore[arg-type]


def _check_alike(outlines: Sequence[SiteOutline], field: str, fix: str) -> None:
    first = outlines[0]
    for other in outlines:
        if getattr(other, field) != getattr(first, field):
            raise InputError(
                f"The {field} of the data is {getattr(first, field)} at site {first.site} but "
                f"{getattr(other, field)} at site {other.site}. {fix}"
            )


def _label_total(outlines: Sequence[SiteOutline]) -> ColumnStats:
    return pooled(outline.label_stats for outline in outlines if outline.label_stats)


def _labelled(schema: Schema, outlines: Sequence[SiteOutline]) -> Schema:
    kind = outlines[0].outcome
    return schema if kind == "classes" else with_label(schema, kind, _label_total(outlines))


def _classes(outlines: Sequence[SiteOutline]) -> tuple[str, ...]:
    if outlines[0].outcome != "classes":
        return ()
    classes = list(outlines[0].classes)
    if any(list(outline.classes) != classes for outline in outlines):
        if outlines[0].form == "table":
            classes = list(merge_spellings(outline.classes for outline in outlines))
        elif outlines[0].resizable:
            classes = with_absent_numbers(merge_spellings(outline.classes for outline in outlines))
        else:
            classes = with_absent_numbers({name for o in outlines for name in o.classes})
    if len(classes) < 2:
        raise InputError(
            f"At every site, every row has the label '{classes[0]}'. Give two or more."
        )
    return tuple(classes)


def _arrays(outlines: Sequence[SiteOutline], classes: tuple[str, ...], ask: Ask | None) -> Schema:
    first = outlines[0]
    form, shape, skipped = first.form, first.shape, 0
    if form == "libsvm":
        skipped = int(not any(outline.counts_from_zero for outline in outlines))
        shape = (max(outline.shape[0] for outline in outlines) - skipped,)
    elif all(outline.resizable for outline in outlines):
        sizes = {outline.shape[1:] for outline in outlines}
        size = sizes.pop() if len(sizes) == 1 else (max(map(max, sizes)),) * 2
        shape = (max(outline.shape[0] for outline in outlines), *size)
    else:
        _check_alike(outlines, "shape", "Bring them to one shape.")
    for other in outlines:
        check_same_parts(first.parts, other.parts, f"site {first.site}", f"site {other.site}")
    dtypes = {outline.dtype for outline in outlines}
    if "uint8" in dtypes:
        _check_alike(outlines, "dtype", "Bytes are scaled as pixels, so store all alike.")
    dtype, divisor = np.result_type(*dtypes).name, 255 if "uint8" in dtypes else 1
    schema = Schema(form, classes, shape, dtype, divisor, first_index=skipped, parts=first.parts)
    if ask is None:
        return schema
    widened = (
        _widened(reply.moments, shape[0] + skipped) for reply in ask(SummaryRequest(shape=shape))
    )
    moments = pooled(widened)
    mean, deviation = moments.mean / divisor, _deviation(moments, divisor)
    return replace(
        schema, mean=tuple(mean[skipped:].tolist()), deviation=tuple(deviation[skipped:].tolist())
    )


def _widened(moments: ColumnStats, width: int) -> ColumnStats:
    """The features beyond a LIBSVM file's last are zero."""
    lacking = 0, width - len(moments.mean)
    count = np.pad(moments.count, lacking, "edge")
    return ColumnStats(count, np.pad(moments.mean, lacking), np.pad(moments.squares, lacking))


def _deviation(moments: ColumnStats, divisor: float = 1) -> np.ndarray:
    deviation = np.sqrt(moments.squares / np.maximum(moments.count, 1))
    return np.where(deviation > 1e-12 * np.abs(moments.mean), deviation / divisor, 1)


def _table(outlines: Sequence[SiteOutline], ask: Ask, reading: ReadOptions) -> Agreement:
    by_name = sorted(outlines, key=lambda outline: outline.site)
    names = {f"Site {o.site}": [census.name for census in o.columns] for o in by_name}
    check_named(reading, {f"Site {o.site}": (*o.headers, *o.other_headers) for o in by_name})
    optional, gaps = lacking_columns(names, {f"Site {o.site}": o.site for o in by_name})
    reading = replace(reading, optional=optional or reading.optional)
    headers = usual_order([outline.headers for outline in by_name])
    classes = _classes(outlines)
    _check_label(classes, headers, reading)
    at_sites = [{header_key(census.name): census for census in o.columns} for o in outlines]
    for own, outline in zip(at_sites, outlines, strict=True):
        for name in optional:
            blank = ColumnCounts(name, 0, 0, 0, outline.rows, False, True, False)
            own.setdefault(header_key(name), blank)
    censuses = {
        name: _total(name, [own[header_key(name)] for own in at_sites])
        for name in usual_order(list(names.values()))
    }
    forced = {
        header_key(name)
        for outline in {outline.headers: outline for outline in outlines}.values()
        for wanted in reading.categorical
        for name in matching(wanted, outline.headers)
    }
    named: list[str] = []
    numeric: list[str] = []
    for name, census in censuses.items():
        (named if header_key(name) in forced or _is_named(census) else numeric).append(name)
    asked = SummaryRequest(tuple(numeric), tuple(named), reading.min_category)
    summaries: Sequence[RowSummary] = ask(asked)
    features = _features(censuses, asked, summaries)
    width = sum(feature.width for feature in features)
    if not width:
        raise InputError(
            "No column is left to learn from: each is empty, or has no value that "
            f"{reading.min_category} training rows of one site share. Add rows or columns, or "
            "lower --min-category."
        )
    rows = max(outline.rows for outline in outlines)
    widest = max(features, key=lambda feature: feature.width).name
    fix = f"Leave out columns with many categories, such as '{widest}', with --drop."
    limits.check(rows * width, limits.CELLS, "The inputs of one site would have {} cells", fix)
    schema = Schema(
        "table",
        classes,
        (width,),
        features=features,
        headers=tuple(headers),
        headed=by_name[0].headed,
        reading=reading,
    )
    schema = _labelled(schema, outlines)
    warnings = (*gaps, *table_warnings(schema, outlines, censuses, asked, summaries))
    label = class_line(schema, outlines) if classes else label_line(schema, _label_total(outlines))
    description = describe_table(schema, label, outlines, censuses, asked, summaries)
    return Agreement(schema, description, warnings)


def _check_label(classes: Sequence[str], headers: Sequence[str], reading: ReadOptions) -> None:
    limits.check(len(classes), limits.CLASSES, "The label has {} classes", "Merge some.")
    label = matching(reading.label or "", headers)
    if any(set(matching(wanted, headers)) & set(label) for wanted in reading.categorical):
        return
    keys = list(map(value_key, classes))
    if len(keys) > MOST_WHOLE_NUMBER_CLASSES and all(map(is_number, keys)):
        low, high = float(keys[0]), float(keys[-1])
        if low not in (0, 1) or high - low >= 1.1 * len(keys):
            raise InputError(
                f"The label '{listed(label)}' is continuous: it has {len(keys):,} different numbers "
                f"from {keys[0]} to {keys[-1]}. To predict the number, add --outcome regression. "
                f"Or cut it in two with --label-above, or add --categorical '{listed(label)}' if "
                "each number is a class."
            )


def _total(name: str, parts: Sequence[ColumnCounts]) -> ColumnCounts:
    if len({part.dated for part in parts if part.numbers}) > 1:
        raise InputError(
            f"Column '{name}' holds dates at some sites and numbers at others. Write dates at all, "
            f"or leave it out with --drop '{name}'."
        )
    numbers, truths, words, blanks = (
        sum(getattr(part, kind) for part in parts)
        for kind in ("numbers", "truths", "words", "blanks")
    )
    dated, few = any(p.dated for p in parts), all(p.few_numbers for p in parts)
    return ColumnCounts(
        name, numbers, truths, words, blanks, dated, few, any(p.many_words for p in parts)
    )


def _is_named(census: ColumnCounts) -> bool:
    """A few words among many numbers are slips, which the site that has them will refuse."""
    if census.few_numbers and not census.dated:
        return census.words > 0.02 * census.numbers
    return census.words > (0.2 if census.many_words and not census.dated else 4) * census.numbers


def _features(
    censuses: dict[str, ColumnCounts], asked: SummaryRequest, summaries: Sequence[RowSummary]
) -> tuple[Feature, ...]:
    """In the columns' order, less those that have nothing to give."""
    moments = pooled(summary.moments for summary in summaries)
    features = {}
    numbers = zip(asked.numbers, moments.mean.tolist(), _deviation(moments).tolist(), strict=True)
    for name, mean, deviation in numbers:
        census = censuses[name]
        if not np.isfinite([mean, deviation]).all():
            raise InputError(f"Column '{name}' has numbers too large to add up. Scale them down.")
        if census.numbers + census.truths:
            features[name] = Feature(name, "date" if census.dated else "number", mean, deviation)
    for place, name in enumerate(asked.categories):
        census = censuses[name]
        shared = merge_spellings(summary.categories[place] for summary in summaries)
        what, fix = f"Column '{name}' has {{}} categories", f"Leave it out with --drop '{name}'."
        limits.check(len(shared), limits.CATEGORIES, what, fix)
        withheld = census.numbers + census.truths + census.words > sum(shared.values())
        if shared:
            features[name] = Feature(name, "category", categories=(*shared,), marks_other=withheld)
    return tuple(
        replace(features[name], marks_missing=census.blanks >= asked.min_category)
        for name, census in censuses.items()
        if name in features
    )
