"""Agreeing on a schema. The coordinator sees no data, only the sites' answers to three queries."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unskew.core.errors import InputError, listed, quoted
from unskew.core.tree import payload_bytes
from unskew.data import limits
from unskew.data.checks.column_sets import lacking_columns
from unskew.data.dataset import with_absent_numbers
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
from unskew.data.readers.items import check_same_parts
from unskew.data.schema.public import public_arrays, public_table
from unskew.data.schema.saved import with_saved_schema
from unskew.data.schema.schema import Agreement, Schema
from unskew.queries.base import Answers, Query, Sites
from unskew.queries.schema.census import LABEL_MOMENTS, Census, ColumnCensus
from unskew.queries.schema.description import TableSurvey
from unskew.queries.schema.features import features_of, scales_of
from unskew.queries.schema.label import with_label
from unskew.queries.schema.outline import CLASS_NAMES, LAYOUT, Layout, Outline
from unskew.queries.schema.pooled import Pool, with_pooled
from unskew.queries.schema.summary import Summary

MOST_WHOLE_NUMBER_CLASSES = 20

Layouts = dict[str, Layout]  # by site


class _Counted:
    """Asks the sites, and keeps what that cost and what they released."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self.bytes_up = self.bytes_down = self.round_trips = 0
        self.released: dict[str, None] = {}

    def ask(self, query: Query[Answers]) -> Answers:
        answers = self._sites.ask(query)
        self.bytes_up += answers.bytes_up
        self.bytes_down += payload_bytes(query) * len(answers.clear)
        self.round_trips += 1
        self.released |= dict.fromkeys(answers.released)
        return answers


def agree_on_schema(
    sites: Sites,
    reading: ReadOptions,
    normalize: bool = False,
    saved: Schema | None = None,
    pool: Pool | None = None,
) -> Agreement:
    """Agree on the classes, columns and scales.

    `saved` is the schema of `--schema` or `--init`. Only a simulation can have a `pool`.
    """
    counted, public = _Counted(sites), saved if saved and saved.public else None
    outlines = counted.ask(Outline(tuple(f.name for f in public.features) if public else None))
    layouts: Layouts = outlines.by_site(LAYOUT)
    _check_alike(layouts, "form", "Give every site the same kind of data.")
    _check_alike(layouts, "outcome", "Give every site the same --outcome.")
    first = next(iter(layouts.values()))
    if public and first.form == "table":
        held = {site: layout.columns for site, layout in layouts.items()}
        agreement = public_table(public, held, first.outcome, reading)
    elif public:
        agreement = public_arrays(public, _arrays(layouts), first.outcome, normalize)
    elif first.form == "table":
        agreement = _table(counted, outlines, reading, pool)
    else:
        classes = _classes(first, outlines)
        schema = replace(_arrays(layouts), classes=classes)
        if not classes:
            label = counted.ask(Census(())).total(LABEL_MOMENTS)
            schema = with_label(schema, first.outcome, label, _rows(layouts))
        agreement = Agreement(_normalized(schema, counted) if normalize else schema)
    agreement = with_saved_schema(agreement, None if public else saved)
    return replace(
        agreement,
        released=tuple(counted.released),
        bytes_up=counted.bytes_up,
        bytes_down=counted.bytes_down + payload_bytes(agreement.schema) * len(layouts),
        round_trips=counted.round_trips,
    )


def _rows(layouts: Layouts) -> int:
    return sum(layout.rows for layout in layouts.values())


def _check_alike(layouts: Layouts, field: str, fix: str) -> None:
    (first, usual), *others = ((site, getattr(layout, field)) for site, layout in layouts.items())
    for site, value in others:
        if value != usual:
            raise InputError(
                f"The {field} of the data is {usual} at site {first} but {value} at site {site}. {fix}"
            )


def _class_lists(outlines: Answers) -> dict[str, list[str]]:
    """Return the classes that each site named: the public ones, or those that enough people share."""
    common = {site: names for site, ((names, _),) in outlines.by_site(CLASS_NAMES).items()}
    layouts = outlines.by_site(LAYOUT).items()
    return {site: common.get(site, list(layout.classes)) for site, layout in layouts}


def _classes(first: Layout, outlines: Answers) -> tuple[str, ...]:
    if first.outcome != "classes":
        return ()
    named = _class_lists(outlines)
    classes, *others = named.values()
    if any(other != classes for other in others):
        if first.form == "table" or first.resizable:
            classes = list(merge_spellings(dict.fromkeys(names, 1) for names in named.values()))
        else:
            classes = list({name for names in named.values() for name in names})
        classes = classes if first.form == "table" else with_absent_numbers(classes)
    if len(classes) < 2 and any(rare for ((_, rare),) in outlines.by_site(CLASS_NAMES).values()):
        raise InputError(
            "Fewer than two classes are shared by enough people at any one site for their names to "
            "leave it. Check --label. If it is right, list the classes in a --schema file."
        )
    if len(classes) < 2:
        raise InputError(
            f"At every site, every row has the label '{classes[0]}'. Give two or more."
        )
    return tuple(classes)


def _arrays(layouts: Layouts) -> Schema:
    (name, first), *_ = layouts.items()
    every, form, shape, skipped = layouts.values(), first.form, first.shape, 0
    if form == "libsvm":
        skipped = int(not any(layout.counts_from_zero for layout in every))
        shape = (max(layout.shape[0] for layout in every) - skipped,)
    elif all(layout.resizable for layout in every):
        sizes = {layout.shape[1:] for layout in every}
        size = sizes.pop() if len(sizes) == 1 else (max(map(max, sizes)),) * 2
        shape = (max(layout.shape[0] for layout in every), *size)
    else:
        _check_alike(layouts, "shape", "Bring them to one shape.")
    for site, other in layouts.items():
        check_same_parts(first.parts, other.parts, f"site {name}", f"site {site}")
    dtypes = {layout.dtype for layout in every}
    if "uint8" in dtypes:
        _check_alike(layouts, "dtype", "Bytes are scaled as pixels, so store all alike.")
    dtype, divisor = np.result_type(*dtypes).name, 255 if "uint8" in dtypes else 1
    return Schema(form, (), shape, dtype, divisor, first_index=skipped, parts=first.parts)


def _normalized(schema: Schema, sites: _Counted) -> Schema:
    skipped, (width, *rest) = schema.first_index, schema.shape
    mean, deviation = scales_of(sites.ask(Summary(shape=(width + skipped, *rest))), schema.divisor)
    return replace(
        schema, mean=tuple(mean[skipped:].tolist()), deviation=tuple(deviation[skipped:].tolist())
    )


def _table(
    sites: _Counted, outlines: Answers, reading: ReadOptions, pool: Pool | None
) -> Agreement:
    layouts: Layouts = outlines.by_site(LAYOUT)
    places = {f"Site {site}": layouts[site] for site in sorted(layouts)}
    first, rows = next(iter(places.values())), _rows(layouts)
    check_named(reading, {place: (*at.headers, *at.other_headers) for place, at in places.items()})
    columns = {place: layout.columns for place, layout in places.items()}
    optional, gaps = lacking_columns(columns, {f"Site {site}": site for site in layouts})
    reading = replace(reading, optional=optional or reading.optional)
    headers = usual_order([layout.headers for layout in places.values()])
    classes = _classes(first, outlines)
    _check_label(classes, headers, reading)
    census = Census(classes, tuple(usual_order(list(columns.values()))))
    counts = sites.ask(census)
    censuses = census.by_column(pool.by_person.ask(census) if pool else counts)
    summary = summary_query(censuses, layouts, reading)
    summaries = sites.ask(summary)
    features = features_of(censuses, summary, summaries, rows)
    if pool:
        features = with_pooled(pool, features, censuses, summary, summaries, rows)
    width = sum(feature.width for feature in features)
    if not width:
        raise InputError(
            "No column is left to learn from: each is empty, looks like an identifier, or has no "
            "values that enough people of one site share. List the columns in a --schema file or, "
            "for data that is not about people, lower --min-cell and --min-category."
        )
    widest = max(features, key=lambda feature: feature.width).name
    fix = f"Leave out columns with many categories, such as '{widest}', with --drop."
    cells = max(layout.rows for layout in layouts.values()) * width
    limits.check(cells, limits.CELLS, "The inputs of one site would have {} cells", fix)
    schema = Schema("table", classes, (width,), features=features, reading=reading)
    schema = replace(schema, headers=tuple(headers), headed=first.headed)
    if not classes:
        schema = with_label(schema, first.outcome, counts.total(LABEL_MOMENTS), rows)
    survey = TableSurvey(
        schema, rows, _class_lists(outlines), counts, censuses, summary, summaries, bool(pool)
    )
    return Agreement(schema, survey.description(), (*gaps, *survey.warnings()))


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
                f"Or cut it in two with --label-above, or add --categorical {quoted(listed(label))} if "
                "each number is a class."
            )


def summary_query(
    censuses: dict[str, ColumnCensus], layouts: Layouts, reading: ReadOptions
) -> Summary:
    """Decide which columns are numbers and which are categories."""
    forced = {
        header_key(name)
        for headers in {layout.headers for layout in layouts.values()}
        for wanted in reading.categorical
        for name in matching(wanted, headers)
    }
    named: list[str] = []
    numeric: list[str] = []
    for name, census in censuses.items():
        if census.dated and census.undated:
            raise InputError(
                f"Column '{name}' holds dates at some sites and numbers at others. Write dates at "
                f"all, or leave it out with --drop {quoted(name)}."
            )
        (named if header_key(name) in forced or census.holds_names else numeric).append(name)
    return Summary(tuple(numeric), tuple(named), reading.min_category)
