"""From tables to a data set: the label, the site and the domain are set apart from the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.data import limits
from unskew.data.checks.column_sets import lacking_columns
from unskew.data.checks.columns import check_dates, check_no_units, saved_index
from unskew.data.checks.identifiers import repeated_id_notes
from unskew.data.checks.missing_codes import gap_code_notes
from unskew.data.dataset import Dataset, Rows
from unskew.data.edit import Edit
from unskew.data.missing_words import MISSING
from unskew.data.names import (
    gaps_of,
    matching,
    merge_spellings,
    number_text,
    recode_option,
    target_columns,
    usual_order,
    value_key,
    value_order,
)
from unskew.data.read_options import ReadOptions, Unlabelled
from unskew.data.readers.numeric_labels import (
    check_censored_are_filled,
    labels_of_columns,
    unlabelled_note,
)
from unskew.data.readers.tables import by_cell
from unskew.data.readers.tables.cells import blanked
from unskew.data.readers.tables.class_order import ordered_classes
from unskew.data.readers.tables.codes import (
    check_amounts,
    check_zeros_were_kept,
    in_one_format,
    inputs_in_one_format,
)
from unskew.data.readers.tables.edits import check_found, idle_notes, recoded
from unskew.data.readers.tables.events import check_marks_events
from unskew.data.readers.tables.files import read_sheet
from unskew.data.readers.tables.grid import Sheet
from unskew.data.readers.tables.group_column import group_ids, group_numbers
from unskew.data.readers.tables.labels import as_classes, lone_class_notes
from unskew.data.readers.tables.missing_values import (
    input_cells,
    label_cells,
    with_every_name,
    with_level_words,
    without_gaps,
)
from unskew.data.readers.tables.named_columns import columns_named
from unskew.data.readers.tables.unlabelled import (
    survival_columns,
    unneeded_columns,
    without_empty_rows,
)
from unskew.data.readers.tables.value_labels import shared_labels, with_shared_labels
from unskew.data.schema.codings import MOST_VALUES, coding_notes
from unskew.data.spellings import name_places
from unskew.data.splits.coins import RowsWithIds
from unskew.data.table import Column, Table, join_columns, join_tables

NO_NAME = "(blank)"
FEWEST_COMPARED_ROWS = 20
MOST_COMPARED_SITES = 100


@dataclass(frozen=True)
class _Part:
    """One file's rows."""

    features: Table
    label: Any  # a `Column` of classes, or an array of other labels
    site: Column | None
    domain: Column | None
    group: Column | None
    account: str
    notes: list[str]


def table_dataset(
    sources: Mapping[str, Any],
    sites: Sequence[str],
    test: tuple[str, Any] | None,
    reading: ReadOptions,
) -> Dataset:
    """`sources` are paths or data frames by name. `sites` names each, and then the test set."""
    given = [*sources.items(), *filter(None, [test])]
    readings = [replace(reading, site_name=reading.site_name or site) for site in sites]
    sites = sites[: len(sources)] if reading.site is None else []  # or they are one table's pieces
    sheets = [read_sheet(c, name, own) for (name, c), own in zip(given, readings, strict=True)]
    sheets = with_shared_header(sheets)
    used: set[Edit] = set()
    sheets = [edited(s, own, own.site, used) for s, own in zip(sheets, readings, strict=True)]
    is_inferred = not (reading.formats or reading.legacy_values)
    labels = shared_labels([sheet.table for sheet in sheets], reading) if is_inferred else ()
    parts = [
        _part(
            replace(sheet, table=with_shared_labels(sheet.table, labels)),
            own,
            index == len(sources),
        )
        for index, (sheet, own) in enumerate(zip(sheets, readings, strict=True))
    ]
    del sheets
    if is_inferred and len(parts) > 1:
        parts = _with_codes_alike(parts, [own.site_name or "" for own in readings], reading)
    targets = tuple({name: None for part in parts for name in part.features.other_headers})
    places = [part.features.sources[0] for part in parts]
    optional, notes = lacking_columns(
        {place: list(part.features.columns) for place, part in zip(places, parts, strict=True)},
        {place: own.site_name or "" for place, own in zip(places, readings, strict=True)},
    )
    if reading.site_name is None:  # a real site need not have each value that the others do
        notes += idle_notes(reading.recodes(), used, targets)
    check_dates([part.features for part in parts])
    for index, name in enumerate(sites if len(sources) > 1 else ()):
        count = len(parts[index].features)
        own = Column(np.full(count, np.nan), np.zeros(count, np.int32), [name])
        parts[index] = replace(parts[index], site=own)
    train, tests = parts[: len(sources)], parts[len(sources) :]
    by_site = sorted(zip(sites or sources, train, strict=True), key=lambda pair: pair[0])
    usual = _usual_form([part.features for _, part in by_site])
    classes, y, y_test = _classes(train, tests, reading)
    site_names, site, site_test = _numbered(train, tests, "site")
    _, domain, domain_test = _numbered(train, tests, "domain")
    group, group_test = group_numbers([p.group for p in train], [p.group for p in tests])
    features = join_tables([part.features for part in train], usual)
    if is_inferred and len(train) > 1:
        features = with_level_words(features)
    features = replace(features, other_headers=(*features.other_headers, *targets))
    notes += gap_code_notes([part.features for part in parts], reading)
    notes += lone_class_notes(classes, y, features)
    notes += _shifted_codes(features, site, site_names)
    test_rows = None
    if y_test is not None:
        test_rows = Rows(
            join_tables([tests[0].features], usual), y_test, site_test, domain_test, group_test
        )
    return Dataset(
        ", ".join(sources),
        RowsWithIds(features, y, site, domain, group, group_ids([part.group for part in train])),
        test_rows,
        classes,
        site_names,
        form="table",
        outcome_kind=reading.outcome_kind,
        reading=replace(reading, optional=optional, value_labels=labels),
        description="\n".join(part.account for part in parts),
        notes=(*(note for part in parts for note in part.notes), *notes),
    )


def edited(sheet: Sheet, reading: ReadOptions, site: str | None, used: set[Edit]) -> Sheet:
    """After `--recode`. `site` is the column that names the sites; `used` gains what applied."""
    names = matching(site or "", sheet.table.headers) if reading.recode else []
    table, applied = recoded(
        sheet.table, reading, one_column(sheet.table, names) if names else None
    )
    check_found(reading, table)
    used |= applied
    return replace(sheet, table=table)


def _with_codes_alike(parts: list[_Part], sites: list[str], reading: ReadOptions) -> list[_Part]:
    """Bring the codes of the files, which `sites` name, to one format."""
    tables = [part.features for part in parts]
    named = [name for wanted in reading.categorical for name in matching(wanted, tables[0].headers)]
    coded = [n for n in tables[0].columns if n in named or any(t.column(n).texts for t in tables)]
    settled = {
        n for edit in reading.recodes() for n in target_columns(edit.target, tables[0].headers)
    }
    for name in coded:
        if name not in settled:
            check_zeros_were_kept(
                name, {s: t.column(name) for s, t in zip(sites, tables, strict=True)}
            )
    tables = inputs_in_one_format(tables, coded)
    return [replace(part, features=table) for part, table in zip(parts, tables, strict=True)]


def _usual_form(tables: Sequence[Table]) -> Table:
    """The first table with the commonest order of columns, and blank ones for those it lacks."""
    order = usual_order([list(table.columns) for table in tables])
    starting = (table for table in tables if list(table.columns) == order[: len(table.columns)])
    usual = max(starting, key=lambda table: len(table.columns))
    if not (added := order[len(usual.columns) :]):
        return usual
    columns = {name: usual.column(name) for name in order}
    return replace(usual, columns=columns, headers=(*usual.headers, *added))


def _shifted_codes(table: Table, site: np.ndarray | None, sites: Sequence[str]) -> list[str]:
    """For three codes or more. Two show in the summaries that real sites send as well."""
    notes: list[str] = []
    if site is None or not 1 < len(sites) <= MOST_COMPARED_SITES:
        return notes
    rows = {name: np.flatnonzero(site == index)[:2000] for index, name in enumerate(sites)}
    rows = {name: own for name, own in rows.items() if len(own) >= FEWEST_COMPARED_ROWS}
    for name, column in table.columns.items():
        if column.texts or not np.isin(column.numbers[:200], range(MOST_VALUES + 1)).any():
            continue
        values = {s: list(column[own].without_originals().as_names()[0]) for s, own in rows.items()}
        values = {s: own for s, own in values.items() if len(own) > 2 and own[0] in ("0", "1")}
        notes += coding_notes(name, values)
    return notes


def renamed(sheet: Sheet, headers: Sequence[str], whose: str) -> Sheet:
    columns = dict(zip(headers, sheet.table.columns.values(), strict=True))
    table = replace(sheet.table, columns=columns, headers=tuple(headers))
    note = f"The columns of {table.sources[0]} are taken to be those of {whose}, in that order."
    return replace(sheet, table=table, notes=[*sheet.notes, note])


def with_shared_header(sheets: list[Sheet]) -> list[Sheet]:
    """A file without a header borrows that of the others, if they all have the same."""
    headed = [sheet.table for sheet in sheets if sheet.table.headed]
    if len({tuple(map(value_key, table.headers)) for table in headed}) != 1:
        return sheets
    model = headed[0]
    return [
        renamed(sheet, model.headers, model.sources[0])
        if not sheet.table.headed and len(sheet.table.headers) == len(model.headers)
        else sheet
        for sheet in sheets
    ]


def _part(sheet: Sheet, reading: ReadOptions, is_test: bool) -> _Part:
    table, notes = sheet.table, list(sheet.notes)
    source = table.sources[0]
    if isinstance(reading, Unlabelled):
        table = without_empty_rows(table, notes)
    if not (reading.label_columns or isinstance(reading, Unlabelled)):
        flag = "--time and --event, each" if reading.outcome_kind == "survival" else "--label and"
        raise InputError(
            f"Say which column of {source} to predict, with {flag} its name or its number "
            f"from 1 to {len(table.headers)}. They are: {listed(table.headers, 15)}."
        )
    roles = {
        role: columns_named(table, name, f"--{role}")
        for role, name in reading.label_columns.items()
    }
    for role, wanted in (("site", reading.site), ("domain", reading.domain)):
        if wanted is not None and not (is_test and not matching(wanted, table.headers)):
            roles[role] = columns_named(table, wanted, f"--{role}")
    if reading.group is not None:
        roles["group"] = columns_named(table, reading.group, "--group")
    for first, second in combinations([*reading.label_columns, "site", "group"], 2):
        if first in reading.label_columns and set(roles[first]) & set(roles.get(second, ())):
            raise InputError(f"--{first} and --{second} name the same column. Change one.")
    kinds = by_cell.kinds_of(table.headers, reading) if reading.formats else None
    categorical = {n for wanted in reading.categorical for n in matching(wanted, table.headers)}

    def cleaned(column: Column, name: str, is_label: bool = False) -> Column:
        if kinds is not None:
            is_one_hot = is_label and len(roles.get("label", ())) > 1
            kind = "class" if is_one_hot else kinds[name]
            return by_cell.fitted(column, name, kind, table, reading, notes)
        column = without_gaps(column, gaps_of(name, table.headers, reading), reading)
        if is_label:
            is_category = (
                name in categorical and reading.has_class_label and not reading.legacy_values
            )
            return label_cells(column, reading.listed_classes, is_category)
        column = input_cells(column, reading, name in categorical)
        if name not in categorical:
            check_amounts(name, column, source)
        return column

    apart = {role: one_column(table, names, kinds is None) for role, names in roles.items()}
    if "event" in roles:
        check_marks_events(apart["event"], roles["event"][0], table, reading)
        apart["event"] = apart["event"].with_codes()
    labels = {roles[r][0]: cleaned(apart[r], roles[r][0], True) for r in reading.label_columns}
    unused = {name for names in roles.values() for name in names}
    if reading.group is None and not is_test:
        others = [name for name in table.columns if name not in unused]
        notes += repeated_id_notes(table, others, apart.get("site"), bool(reading.label_columns))
    unused |= {name for wanted in reading.drop for name in matching(wanted, table.headers)}
    if isinstance(reading, Unlabelled):
        unused |= unneeded_columns(table, reading)
    if kinds is not None:
        unused |= table.columns.keys() - kinds.keys()
    elif table.headed and (index := saved_index(table)) and index not in unused:
        notes.append(f"The first column of {source} has no name and numbers the rows: left out.")
        unused.add(index)
    columns = {
        name: cleaned(column, name) for name, column in table.columns.items() if name not in unused
    }
    if isinstance(reading, Unlabelled):
        columns |= survival_columns(table, reading, cleaned)
    elif not columns:
        raise InputError(
            f"{source} has no column left to learn from. Check --drop, or give its --separator."
        )
    if kinds is None:
        check_no_units(columns, table, reading)
    features = replace(table, columns=columns)
    site, domain = (_filled_in(apart.get(role), role, source, notes) for role in ("site", "domain"))
    group = blanked(apart["group"], MISSING) if "group" in apart else None
    if reading.legacy_values:
        labels = {name: column.without_originals() for name, column in labels.items()}
        site, domain, group = (c and c.without_originals() for c in (site, domain, group))
    blank = _unusable_rows(table, labels, group, reading, notes)
    if blank.any():
        features, labels = features[~blank], {n: c[~blank].pruned() for n, c in labels.items()}
        site, domain, group = (None if c is None else c[~blank] for c in (site, domain, group))
    notes += gap_code_notes([replace(features, columns=labels)], reading)
    label: Any = labels[roles["label"][0]] if "label" in roles else None
    if isinstance(reading, Unlabelled):
        label = np.zeros(len(features))
    elif reading.outcome_kind != "classes":
        label = labels_of_columns(labels, features, reading.outcome_kind)
    elif kinds is None or reading.label_above is not None:
        label = as_classes(label, features, roles["label"][0], reading)
    size = f"{len(features):,} rows, {len(table.headers):,} columns"
    return _Part(
        features,
        label,
        site,
        domain,
        group,
        f"{source}: {size}; {', '.join(sheet.account)}.",
        notes,
    )


def _unusable_rows(
    table: Table,
    labels: dict[str, Column],
    group: Column | None,
    reading: ReadOptions,
    notes: list[str],
) -> np.ndarray:
    """Mark the rows that lack a label or their group, and add a note on them to `notes`.

    A row without a group may be anyone's, so it could be neither counted nor held out rightly.
    """
    source = table.sources[0]
    blank = np.any([np.zeros(len(table), bool), *(c.is_blank for c in labels.values())], 0)
    if blank.all():
        role, name = max(
            zip(reading.label_columns, labels, strict=True),
            key=lambda pair: labels[pair[1]].is_blank.sum(),
        )
        raise InputError(f"In {source}, the {role} '{name}' is empty. Fill it in.")
    if blank.any():
        if reading.outcome_kind == "survival":
            check_censored_are_filled(labels, source)
        notes.append(unlabelled_note(table, blank, " or ".join(reading.label_columns), source))
    if group is None or not (nameless := group.is_blank & ~blank).any():
        return blank
    if (blank | nameless).all():
        raise InputError(f"In {source}, the group '{reading.group}' is empty. Fill it in.")
    text = unlabelled_note(table, nameless, f"group in '{reading.group}'", source)
    notes.append(Note(f"{text} To use them, give each its person's id.", NoteKind.LEFT_OUT))
    return blank | nameless


def one_column(table: Table, names: Sequence[str], strict: bool = True) -> Column:
    """The column itself or, of several one-hot columns, the name of the one that is set.

    A row that is not one-hot is refused or, unless `strict`, blank.
    """
    if len(names) == 1:
        return table.columns[names[0]]
    values = np.stack([table.columns[name].as_numbers().numbers for name in names], 1)
    hot = values == 1
    if (wrong := np.flatnonzero((hot.sum(1) != 1) | (~hot & (values != 0)).any(1))).size and strict:
        raise InputError(
            f"The columns {listed(names)} are not one-hot: {table.place_of(wrong[0])} should have "
            "a 1 in one of them and 0 in the others. Correct it, or name a single column."
        )
    codes = hot.argmax(1).astype(np.int32)
    codes[wrong] = -1
    return Column(np.full(len(table), np.nan), codes, list(names))


def _filled_in(column: Column | None, role: str, source: str, notes: list[str]) -> Column | None:
    column = column and with_every_name(column)
    if column is None or not (blank := column.is_blank).any():
        return column
    notes.append(
        f"In {source}, {blank.sum():,} rows name no {role}, and form the {role} {NO_NAME}."
    )
    codes = np.where(blank, len(column.texts), -1 if column.codes is None else column.codes)
    return replace(column, codes=codes.astype(np.int32), texts=[*column.texts, NO_NAME])


def _classes(
    train: Sequence[_Part], tests: Sequence[_Part], reading: ReadOptions
) -> tuple[list[str], np.ndarray, np.ndarray | None]:
    if reading.outcome_kind != "classes":
        return [], np.concatenate([p.label for p in train]), tests[0].label if tests else None
    if reading.label_above is not None:
        cut = number_text(reading.label_above)
        y, *y_test = (
            np.concatenate([part.label.numbers for part in parts]).astype(np.int64)
            for parts in filter(None, (train, tests))
        )
        return [f"up to {cut}", f"above {cut}"], y, y_test[0] if tests else None
    classes, codes, test_codes = _numbered(train, tests, "label", reading.label or "")
    assert codes is not None
    limits.check(len(classes), limits.CLASSES, "The label has {} classes", "Merge some.")
    return classes, codes, test_codes


def _numbered(
    train: Sequence[_Part], tests: Sequence[_Part], role: str, column: str = ""
) -> tuple[list[str], np.ndarray | None, np.ndarray | None]:
    """A role's values in order, and each row's place among them."""
    if getattr(train[0], role) is None:
        return [], None, None
    tested = [part for part in tests if getattr(part, role) is not None]
    columns = in_one_format([getattr(part, role) for part in (*train, *tested)])
    joined = join_columns(columns[: len(train)])
    counts, codes = joined.as_names()
    names = list(counts)
    if role == "label":
        order = merge_spellings(map(ordered_classes, [*columns[: len(train)], joined]))
        names = [names[place] for place in name_places(names, order)]
    if not tested:
        return names, np.array(name_places(names, counts))[codes], None
    own, test_codes = columns[-1].as_names()
    if new := [name for name, place in zip(own, name_places(names, own), strict=True) if place < 0]:
        if role == "site" or (role == "label" and len(new) == len(own)):
            raise InputError(
                f"{tests[0].features.sources[0]} has the {role} '{new[0]}', and the training rows "
                f"have only {listed(names, 10)}. "
                + (
                    "To score a model at a site that it has not seen, use `unskew evaluate`."
                    if role == "site"
                    else f"Write it alike in both, with {recode_option(None, column, new[0], 'NEW')}."
                )
            )
        names = sorted([*names, *new], key=value_order)
    places, test_places = (np.array(name_places(names, held)) for held in (counts, own))
    return names, places[codes], test_places[test_codes]
