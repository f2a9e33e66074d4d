"""`--rename` and `--recode`, which bring one site's columns and values into line with the others'."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.data.edit import Edit
from unskew.data.lookup import cells_with
from unskew.data.missing_words import SURELY_MISSING
from unskew.data.names import (
    cuts_of,
    header_key,
    is_number,
    matching,
    no_column,
    target_columns,
    value_key,
)
from unskew.data.originals import Original, Originals
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.cells import blanked
from unskew.data.readers.tables.missing_values import input_cells
from unskew.data.schema.schema import Feature
from unskew.data.spellings import code_key, has_leading_zero, zeros_matter
from unskew.data.table import Column, Table


def at_site(edit: Edit, site: str | None, key: Callable[[str], str] = value_key) -> str | None:
    """The edit's column, if this site's name is in front of it."""
    cuts = [] if site is None else cuts_of(edit.target)
    return next((column for prefix, column in cuts if key(prefix) == key(site or "")), None)


def columns_of(edit: Edit, site: str | None, headers: Sequence[str]) -> list[str]:
    return matching(at_site(edit, site) or edit.target, headers)


def with_old_names(names: Sequence[str], reading: ReadOptions) -> list[str]:
    """`names`, and what a file may call these columns before they are renamed."""
    keys = set(map(header_key, names))
    edits = [edit for edit in reading.renames() if header_key(edit.new) in keys]
    return [*names, *(at_site(edit, reading.site_name) or edit.target for edit in edits)]


def renamed_headers(
    names: Sequence[str], reading: ReadOptions, source: str
) -> tuple[list[str], tuple[str, ...]]:
    """The new names, and the targets that were found. All change at once, so two can be swapped."""
    new, found = {}, []
    for edit in _general_first(reading.renames(), reading.site_name):
        for name in columns_of(edit, reading.site_name, names):
            new[name] = edit.new
            found.append(edit.target)
    result = [new.get(name, name) for name in names]
    for old, name in new.items():
        if list(map(header_key, result)).count(header_key(name)) > 1:
            raise InputError(
                f"With '{old}' renamed, {source} has two columns called '{name}'. Rename the other "
                "too, or limit --rename to one site by writing SITE/ in front."
            )
    return result, tuple(found)


def _general_first(edits: Sequence[Edit], site: str | None) -> list[Edit]:
    """The last edit of a column or value counts, and that should be the site's own."""
    return sorted(edits, key=lambda edit: at_site(edit, site) is not None)


def recoded(
    table: Table,
    reading: ReadOptions,
    sites: Column | None = None,
    features: Sequence[Feature] = (),
) -> tuple[Table, set[Edit]]:
    """The table with its values replaced, and the edits that found their value.

    `sites` names each row's site, if one file holds several. Every edit looks at the values as
    they were, so 1=0 and 2=1 do not run into each other. `features` are a trained model's.
    """
    if not reading.recode:
        return table, set()
    names, codes = ({}, None) if sites is None else sites.as_names()
    columns, found, used = dict(table.columns), [], set()
    scopes: list[tuple[str | None, np.ndarray | bool]] = [(None, True), (reading.site_name, True)]
    scopes += [(name, codes == place) for place, name in enumerate(names)]
    categories = {header_key(feature.name): feature.categories for feature in features}
    key = code_key if zeros_matter(names) else value_key
    for site, rows in scopes:
        for edit in reading.recodes():
            wanted = edit.target if site is None else at_site(edit, site, key)
            for name in matching(wanted or "", table.headers):
                found.append(edit.target)
                edits = [other for other in reading.recodes() if other.target == edit.target]
                olds, news = [e.old for e in edits], {code_key(e.new) for e in edits}
                kept = [c for c in categories.get(header_key(name), ()) if code_key(c) not in news]
                hit = _holding(table, name, edit.old, [*olds, *kept], reading) & rows
                if hit.any():
                    columns[name] = _set(columns[name], hit, edit.new, olds, reading)
                    used.add(edit)
    return replace(table, columns=columns, other_headers=(*table.other_headers, *found)), used


def _is_category(name: str, headers: Sequence[str], reading: ReadOptions) -> bool:
    """Tell whether an option or a codebook says that the column holds categories."""
    kinds = reading.formats.kinds if reading.formats else ()
    named = [*reading.categorical, *(column for column, kind in kinds if kind == "category")]
    return any(name in matching(wanted, headers) for wanted in named)


def _holding(
    table: Table, name: str, value: str, others: Sequence[str], reading: ReadOptions
) -> np.ndarray:
    """Mark the cells that `value` stands for. `others` are known to be values of their own."""
    column, key = table.columns[name], value_key(value)
    if key not in SURELY_MISSING:
        return cells_with(column, value, float(key) if is_number(key) else np.nan, reading, others)
    cells = input_cells(column, reading, _is_category(name, table.headers, reading))
    if not key:
        return cells.is_blank
    is_level = cells.is_text & cells_with(cells, value, np.nan, reading)  # as NA may be
    return is_level if is_level.any() else blanked(column, SURELY_MISSING).is_blank


def _set(
    column: Column, rows: np.ndarray, value: str, olds: Sequence[str], reading: ReadOptions
) -> Column:
    """Write `value` in the marked cells. A code that is not itself recoded brings its label."""
    dated = column.dated and not (is_number(value) and rows[~np.isnan(column.numbers)].all())
    cell = Original(value) if reading.legacy_values else _labelled(column, value, olds, reading)
    column = replace(column.blank_at(rows), dated=dated)
    if not value:
        return column
    column = replace(column, originals=Originals.of(rows - 1, [cell]).over(column.originals))
    if is_number(cell.name) and not has_leading_zero(cell.name):  # 007 is a name
        return replace(column, numbers=np.where(rows, float(cell.name), column.numbers))
    return column.named_at(rows)


def _labelled(column: Column, value: str, olds: Sequence[str], reading: ReadOptions) -> Original:
    """Return the labelled value whose code or label is `value`, unless that is recoded too."""
    originals, recoded_keys = column.originals, set(map(value_key, olds))
    if originals and (
        reading.formats or (originals.where(lambda c: c.code) & column.is_text).any()
    ):
        for cell in originals.values:
            keys = {value_key(cell.name), value_key(cell.code or "")}
            if cell.code and value_key(value) in keys and keys.isdisjoint(recoded_keys):
                return cell
    return Original(value)


def inherited_edits(
    trained: ReadOptions, headers: Sequence[str], own: ReadOptions
) -> dict[str, tuple[str, ...]]:
    """The edits for new rows: those of training, but a column's `own` recodes replace its others.

    `headers` are those of training. A column's number meant its place there, not in a new file.
    """

    def column(edit: Edit) -> list[str]:
        return sorted(target_columns(edit.target, headers))

    anew = {name for edit in own.recodes() for name in column(edit)}
    recodes = []
    for edit in trained.recodes():
        site, slash, last = edit.target.rpartition("/")
        target = site + slash + (column(edit) or [last])[0] if last.isdecimal() else edit.target
        recodes += [f"{target}:{edit.old}={edit.new}"] * anew.isdisjoint(column(edit))
    kept = [e for e in trained.renames() if not e.target.rpartition("/")[2].isdecimal()]
    # A rename that was for this site alone would outrank a new one for any site.
    anew = {header_key(edit.target.rpartition("/")[2]) for edit in own.renames()}
    kept = [e for e in kept if header_key(e.target.rpartition("/")[2]) not in anew]
    renames = [f"{edit.target}={edit.new}" for edit in kept]
    return {"rename": (*renames, *own.rename), "recode": (*recodes, *own.recode)}


def check_found(reading: ReadOptions, table: Table, all_of_them: bool = False) -> None:
    """Refuse an edit that is meant for this file, and names no column of it."""
    for flag, edits in (("--rename", reading.renames()), ("--recode", reading.recodes())):
        for edit in edits:
            own = at_site(edit, reading.site_name)
            if (own or all_of_them) and edit.target not in table.other_headers:
                site = f" Its site is '{reading.site_name}'." * ("/" in edit.target and not own)
                fix = f"Correct {flag}.{site}"
                raise no_column(own or edit.target, table.headers, table.sources[0], fix)


def idle_notes(edits: Sequence[Edit], used: set[Edit], found: Sequence[str]) -> list[str]:
    """On recodes that found their column but not their value."""
    idle = [f"'{e.old}' in '{e.target}'" for e in edits if e not in used and e.target in found]
    text = f"No row has {listed(idle)}, so --recode changes nothing there."
    return [Note(text, NoteKind.DOUBT)] if idle else []
