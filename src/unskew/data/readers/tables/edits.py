"""`--rename` and `--recode`, which bring one site's columns and values into line with the others'."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.data.edit import Edit
from unskew.data.names import header_key, is_number, matching, no_column, value_key
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.cells import MISSING, SURELY_MISSING
from unskew.data.table import Column, Table


def at_site(edit: Edit, site: str | None) -> str | None:
    """The edit's column, if this site's name is in front of it."""
    parts = edit.target.split("/")
    for cut in range(1, len(parts)):  # either name may have a slash of its own, as mg/dL does
        if site is not None and value_key("/".join(parts[:cut])) == value_key(site):
            return "/".join(parts[cut:]).strip()
    return None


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
    table: Table, reading: ReadOptions, sites: Column | None = None
) -> tuple[Table, set[Edit]]:
    """The table with its values replaced, and the edits that found their value.

    `sites` names each row's site, if one file holds several. Every edit looks at the values as
    they were, so 1=0 and 2=1 do not run into each other.
    """
    if not reading.recode:
        return table, set()
    names, codes = ({}, None) if sites is None else sites.as_names()
    columns, found, used = dict(table.columns), [], set()
    scopes: list[tuple[str | None, np.ndarray | bool]] = [(None, True), (reading.site_name, True)]
    scopes += [(name, codes == place) for place, name in enumerate(names)]
    for site, rows in scopes:
        for edit in reading.recodes():
            wanted = edit.target if site is None else at_site(edit, site)
            for name in matching(wanted or "", table.headers):
                found.append(edit.target)
                if (hit := _holding(table.columns[name], edit.old) & rows).any():
                    columns[name] = _set(columns[name], hit, edit.new)
                    used.add(edit)
    return replace(table, columns=columns, other_headers=(*table.other_headers, *found)), used


def _holding(column: Column, value: str) -> np.ndarray:
    key = value_key(value)
    keys = MISSING if not key else SURELY_MISSING if key in SURELY_MISSING else {key}
    names, codes = column.as_names()
    return np.array([*(value_key(name) in keys for name in names), "" in keys])[codes]


def _set(column: Column, rows: np.ndarray, value: str) -> Column:
    numeric = is_number(value) and not (value[0] == "0" and value[1:2].isdigit())  # 007 is a name
    texts = list(dict.fromkeys([*column.texts, *[value] * bool(value and not numeric)]))
    code = texts.index(value) if value and not numeric else -1
    codes = np.where(rows, code, -1 if column.codes is None else column.codes).astype(np.int32)
    numbers = np.where(rows, float(value) if numeric else np.nan, column.numbers)
    dated = column.dated and not (numeric and rows[~np.isnan(column.numbers)].all())
    return Column(numbers, codes if texts else None, texts, dated).pruned()


def inherited_edits(
    trained: ReadOptions, headers: Sequence[str], own: ReadOptions
) -> dict[str, tuple[str, ...]]:
    """The edits for new rows: those of training, but a column's `own` recodes replace its others.

    `headers` are those of training. A column's number meant its place there, not in a new file.
    """

    def column(edit: Edit) -> list[str]:
        return matching(edit.target, headers) or matching(edit.target.partition("/")[2], headers)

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
