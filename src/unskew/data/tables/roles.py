"""From tables to a data set: the label, the site and the domain are set apart from the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.data import limits
from unskew.data.dataset import Dataset, Rows
from unskew.data.names import (
    check_same_columns,
    gaps_of,
    matching,
    no_column,
    number_text,
    usual_order,
    value_key,
    value_order,
)
from unskew.data.reading import Reading
from unskew.data.table import Column, Table, join_columns, join_tables
from unskew.data.tables.cells import MISSING, blanked
from unskew.data.tables.files import read_sheet
from unskew.data.tables.grid import Sheet
from unskew.data.tables.labels import as_classes, with_gaps
from unskew.data.tables.suspects import check_dates, check_no_units, saved_index

NO_NAME = "(blank)"


@dataclass(frozen=True)
class _Part:
    """One file's rows."""

    features: Table
    label: Column
    site: Column | None
    domain: Column | None
    account: str
    notes: list[str]


def table_dataset(
    sources: Mapping[str, Any], sites: Sequence[str], test: tuple[str, Any] | None, reading: Reading
) -> Dataset:
    """`sources` are paths or data frames by name. Where there are several, `sites` names them."""
    if len(sources) > 1 and reading.site is not None:
        sites = []  # the files are pieces of one table
    given = [*sources.items(), *filter(None, [test])]
    sheets = _with_shared_header([read_sheet(content, name, reading) for name, content in given])
    parts = [_part(s, reading, is_test=i == len(sources)) for i, s in enumerate(sheets)]
    del sheets
    check_same_columns({part.features.sources[0]: list(part.features.columns) for part in parts})
    check_dates([part.features for part in parts])
    for index, name in enumerate(sites if len(sources) > 1 else ()):
        count = len(parts[index].features)
        own = Column(np.full(count, np.nan), np.zeros(count, np.int32), [name])
        parts[index] = replace(parts[index], site=own)
    train, tests = parts[: len(sources)], parts[len(sources) :]
    by_site = sorted(zip(sites or sources, train, strict=True), key=lambda pair: pair[0])
    order = usual_order([list(part.features.columns) for _, part in by_site])
    usual = next(part.features for _, part in by_site if list(part.features.columns) == order)
    classes, y, y_test = _classes(train, tests, reading)
    site_names, site, site_test = _numbered(train, tests, "site")
    _, domain, domain_test = _numbered(train, tests, "domain")
    features = join_tables([part.features for part in train], usual)
    test_rows = None
    if y_test is not None:
        test_rows = Rows(join_tables([tests[0].features], usual), y_test, site_test, domain_test)
    return Dataset(
        ", ".join(sources),
        Rows(features, y, site, domain),
        test_rows,
        classes,
        site_names,
        form="table",
        reading=reading,
        description="\n".join(part.account for part in parts),
        notes=tuple(note for part in parts for note in part.notes),
    )


def renamed(sheet: Sheet, headers: Sequence[str], whose: str) -> Sheet:
    columns = dict(zip(headers, sheet.table.columns.values(), strict=True))
    table = replace(sheet.table, columns=columns, headers=tuple(headers))
    note = f"The columns of {table.sources[0]} are taken to be those of {whose}, in that order."
    return Sheet(table, sheet.account, [*sheet.notes, note])


def _with_shared_header(sheets: list[Sheet]) -> list[Sheet]:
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


def _part(sheet: Sheet, reading: Reading, is_test: bool) -> _Part:
    table, notes = sheet.table, list(sheet.notes)
    source = table.sources[0]
    if reading.label is None:
        raise InputError(
            f"Say which column of {source} to predict, with --label and its name or its number "
            f"from 1 to {len(table.headers)}. They are: {listed(table.headers, 15)}."
        )
    roles = {"label": _found(table, reading.label, "--label")}
    for role, wanted in (("site", reading.site), ("domain", reading.domain)):
        if wanted is not None and not (is_test and not matching(wanted, table.headers)):
            roles[role] = _found(table, wanted, f"--{role}")
    if set(roles["label"]) & set(roles.get("site", ())):
        raise InputError("--label and --site name the same column. Change one.")
    apart = {role: _one_column(table, names) for role, names in roles.items()}
    label = with_gaps(apart["label"], gaps_of(roles["label"][0], table.headers, reading))
    unused = {name for names in roles.values() for name in names}
    unused |= {name for wanted in reading.drop for name in matching(wanted, table.headers)}
    if table.headed and (index := saved_index(table)) and index not in unused:
        notes.append(f"The first column of {source} has no name and numbers the rows: left out.")
        unused.add(index)
    columns = {
        name: blanked(column, MISSING, gaps_of(name, table.headers, reading))
        for name, column in table.columns.items()
        if name not in unused
    }
    if not columns:
        raise InputError(
            f"{source} has no column left to learn from. Check --drop, or give its --separator."
        )
    check_no_units(columns, table, reading)
    features = replace(table, columns=columns)
    site, domain = (_filled_in(apart.get(role), role, source, notes) for role in ("site", "domain"))
    if (blank := label.is_blank).any():
        if blank.all():
            raise InputError(f"In {source}, the label '{roles['label'][0]}' is empty. Fill it in.")
        rows = listed(map(str, table.origin[blank, 1]))
        notes.append(
            f"Left out for having no label: {blank.sum():,} of the rows of {source} ({rows})."
        )
        features, label = features[~blank], label[~blank].pruned()
        site, domain = (None if c is None else c[~blank] for c in (site, domain))
    label = as_classes(label, features, roles["label"][0], reading)
    size = f"{len(features):,} rows, {len(table.headers):,} columns"
    return _Part(
        features, label, site, domain, f"{source}: {size}; {', '.join(sheet.account)}.", notes
    )


def _found(table: Table, wanted: str, flag: str) -> list[str]:
    if names := matching(wanted, table.headers):
        return names
    source = table.sources[0]
    if not table.headed and not wanted.isdecimal():
        raise InputError(
            f"{source} has no header, so no column is called '{wanted}'. Give {flag} a number from "
            f"1 to {len(table.headers)}, or name the columns with --columns."
        )
    fix = f"Rename it there, or correct {flag}."
    if len(matching(f"{wanted}*", table.headers)) > 1:
        fix = f"For one-hot columns, write {flag} '{wanted}*'."
    raise no_column(wanted, table.headers, source, fix)


def _one_column(table: Table, names: Sequence[str]) -> Column:
    """The column itself or, of several one-hot columns, the name of the one that is set."""
    if len(names) == 1:
        return table.columns[names[0]]
    values = np.stack([table.columns[name].as_numbers().numbers for name in names], 1)
    hot = values == 1
    if (wrong := np.flatnonzero((hot.sum(1) != 1) | (~hot & (values != 0)).any(1))).size:
        raise InputError(
            f"The columns {listed(names)} are not one-hot: {table.place_of(wrong[0])} should have "
            "a 1 in one of them and 0 in the others. Correct it, or name a single column."
        )
    return Column(np.full(len(table), np.nan), hot.argmax(1).astype(np.int32), list(names))


def _filled_in(column: Column | None, role: str, source: str, notes: list[str]) -> Column | None:
    if column is None or not (blank := column.is_blank).any():
        return column
    notes.append(
        f"In {source}, {blank.sum():,} rows name no {role}, and form the {role} {NO_NAME}."
    )
    codes = np.where(blank, len(column.texts), -1 if column.codes is None else column.codes)
    return Column(column.numbers, codes.astype(np.int32), [*column.texts, NO_NAME], column.dated)


def _classes(
    train: Sequence[_Part], tests: Sequence[_Part], reading: Reading
) -> tuple[list[str], np.ndarray, np.ndarray | None]:
    if reading.label_above is not None:
        cut = number_text(reading.label_above)
        y, *y_test = (
            np.concatenate([part.label.numbers for part in parts]).astype(np.int64)
            for parts in filter(None, (train, tests))
        )
        return [f"up to {cut}", f"above {cut}"], y, y_test[0] if tests else None
    classes, codes, test_codes = _numbered(train, tests, "label")
    assert codes is not None
    limits.check(len(classes), limits.CLASSES, "The label has {} classes", "Merge some.")
    return classes, codes, test_codes


def _numbered(
    train: Sequence[_Part], tests: Sequence[_Part], role: str
) -> tuple[list[str], np.ndarray | None, np.ndarray | None]:
    """A role's values in order, and each row's place among them."""
    if getattr(train[0], role) is None:
        return [], None, None
    counts, codes = join_columns([getattr(part, role) for part in train]).as_names()
    names = list(counts)
    if not tests or getattr(tests[0], role) is None:
        return names, codes, None
    place = {value_key(name): index for index, name in enumerate(names)}
    own, test_codes = getattr(tests[0], role).as_names()
    if new := [name for name in own if value_key(name) not in place]:
        if role == "site" or (role == "label" and len(new) == len(own)):
            raise InputError(
                f"{tests[0].features.sources[0]} has the {role} '{new[0]}', and the training rows "
                f"have only {listed(names, 10)}. Write it alike in both, or remove its rows."
            )
        merged = sorted([*names, *new], key=value_order)
        place = {value_key(name): index for index, name in enumerate(merged)}
        names, codes = merged, np.array([place[value_key(name)] for name in names])[codes]
    return names, codes, np.array([place[value_key(name)] for name in own])[test_codes]
