"""Reading a real site's own data. Its operator's options apply first, and the coordinator's after.

How the file is laid out is the site's business alone. Whatever the coordinator asks, it cannot turn
a row into the header, bring a dropped column back, or pass one person's rows off as many people's.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from unskew.core import plugins
from unskew.core.errors import InputError, Refusal, listed, printable, quoted
from unskew.data.checks.identifiers import determines, repeating_identifiers
from unskew.data.dataset import Dataset
from unskew.data.edit import Edit
from unskew.data.names import matching, value_key
from unskew.data.read_options import LAYOUT, ReadOptions, Unlabelled
from unskew.data.readers.known.catalogue import KNOWN
from unskew.data.readers.sources import Source, is_table, load_dataset, made_by, train_and_test
from unskew.data.readers.tables.edits import at_site, columns_of, renamed_headers
from unskew.data.readers.tables.files import read_sheet
from unskew.data.readers.tables.grid import Sheet
from unskew.data.readers.tables.roles import edited, with_shared_header
from unskew.data.schema.codebook import cell_by_cell
from unskew.data.schema.schema import Schema
from unskew.data.table import Table
from unskew.options.data import DataOptions
from unskew.options.sites import JoinOptions

NEVER_TAKEN = {*LAYOUT, "site", "domain"}  # from the coordinator
ROLES = ("label", "time", "event", "group")


class OwnFile:
    """The data of the site `name`, under the `options` that its operator gave to `join`."""

    def __init__(self, name: str, options: DataOptions, min_cell: int) -> None:
        self._name, self._options, self._min_cell = name, options, min_cell
        self._given = ReadOptions.of(options.given() | {"site_name": name})

    def read(self, asked: ReadOptions, codebook: Schema | None) -> tuple[Dataset, dict[str, Any]]:
        """Return the rows, and what a `SiteSplit` must know of the operator's own choices."""
        table, reading = self._table, self.reading(asked, codebook)
        _, renamed, own = self._with_renames(asked)
        hidden = _matching(own["drop"], renamed)
        for role in ("label", "time", "event"):
            wanted = getattr(asked, role)
            if wanted and role not in own and _matching([wanted], renamed) & hidden:
                raise Refusal(f"Its operator has dropped the column that --{role} names.")
        if suspects := list(self.repeating_identifiers(asked)):
            raise InputError(
                f"In {self._source.name}, {listed(map(repr, suspects))} looks like an identifier that "
                "repeats, so one person's rows would count as several people and could be given "
                f"away. Join with --group {quoted(suspects[0])} or, if it names no person, "
                f"--categorical {quoted(suspects[0])}."
            )
        dataset = self._load(reading)
        if table is not None and list(dataset.train.x.headers) != renamed:
            raise InputError(
                f"Under the coordinator's options {self._source.name} would be read with other "
                "column names. Say how it is laid out, with --header, --separator or --sheet."
            )
        hidden -= _matching(asked.drop, renamed)  # the coordinator knows these names already
        return dataset, {"categorical": own.get("categorical", ()), "hidden_columns": hidden}

    def reading(self, asked: ReadOptions, codebook: Schema | None) -> ReadOptions:
        """Combine the coordinator's options with the operator's. A private study has a `codebook`."""
        dropped = _matching(self._given.drop, self._table.headers if self._table else ())
        renames, _, own = self._with_renames(asked)
        taken = (vars(asked).keys() & DataOptions.model_fields.keys()) - NEVER_TAKEN
        values = {key: getattr(asked, key) for key in taken} | own
        values |= {
            "rename": renames,
            "recode": [*self._unless_dropped(asked.recode, Edit.recode, dropped), *own["recode"]],
            "drop": list(dict.fromkeys([*asked.drop, *own["drop"]])),
            "min_category": max(asked.min_category, self._options.min_category),
        }
        if isinstance(asked, Unlabelled):
            values |= {"needed": asked.needed, "label": None, "label_above": None}
            if asked.time is None:
                values |= {"time": None, "event": None}
            self._check_header()
        kind = Unlabelled if isinstance(asked, Unlabelled) else ReadOptions
        reading = kind.of(values | {"site_name": self._name})
        return cell_by_cell(reading, codebook) if codebook and self._table else reading

    def sheets(self, reading: ReadOptions) -> list[Sheet]:
        """Read the table and any test table, with their edits made. Other data gives none."""
        if self._table is None:
            return []
        _, split, _ = train_and_test([self._data], None)
        test = split if self._options.test is None else _source(self._options.test)
        sources = [self._source, *([test] if test and is_table(test) else [])]
        sheets = [read_sheet(source.content, source.name, reading) for source in sources]
        return [edited(sheet, reading, None, set()) for sheet in with_shared_header(sheets)]

    def repeating_identifiers(self, asked: ReadOptions) -> dict[str, np.ndarray]:
        """Find the columns that seem to name people with several rows, and number those people.

        There are none if a `--group` keeps each person's rows together.
        """
        table = self._table
        if table is None or self._min_cell <= 1 or "group" in self._options.given():
            return {}
        categorical = _matching(self._given.categorical, table.headers)
        judged = [header for header in table.headers if header not in categorical]
        suspects = dict(repeating_identifiers(table, judged))
        renamed = self._with_renames(asked)[1]
        group = _matching([asked.group or ""], renamed)
        pairs = zip(table.headers, renamed, strict=True)
        groups = [table.columns[old].as_names()[1] for old, new in pairs if new in group]
        is_grouped = any(determines(ids, g) for ids in suspects.values() for g in groups)
        return {} if is_grouped else suspects

    def _with_renames(self, asked: ReadOptions) -> tuple[list[str], list[str], dict[str, Any]]:
        """Return all the renames, the columns' new names, and the operator's options under those."""
        headers = self._table.headers if self._table else ()
        dropped = _matching(self._given.drop, headers)
        renames = [*self._unless_dropped(asked.rename, Edit.rename, dropped), *self._own("rename")]
        renaming = ReadOptions(rename=tuple(renames), site_name=self._name)
        renamed = renamed_headers(headers, renaming, "the site's file")[0]
        return renames, renamed, self._under_new_names(dict(zip(headers, renamed, strict=True)))

    @cached_property
    def _data(self) -> Source:
        return _source(self._options.data[0])

    @cached_property
    def _source(self) -> Source:
        """Where its training rows are, also if the data is given as splits."""
        (source, *others), _, _ = train_and_test([self._data], None)
        if others:
            raise InputError(f"{self._data.name} holds several sites. Give this one's rows only.")
        return source

    @cached_property
    def _table(self) -> Table | None:
        """The file under its own names, read with no word from the coordinator."""
        if not is_table(self._source):
            return None
        as_written = replace(self._given, rename=(), recode=(), drop=("*",))
        return read_sheet(self._source.content, self._source.name, as_written).table

    def _load(self, reading: ReadOptions) -> Dataset:
        test, folder = self._options.test, self._options.data_dir
        tested = None if test is None else _source(test)
        return load_dataset([self._data], tested, reading, Path(folder) if folder else None)

    def _own(self, option: str) -> list[str]:
        """Its operator's edits get the site's name in front, which makes them prevail."""
        texts = getattr(self._given, option)
        return [t if at_site(Edit(t, "", ""), self._name) else f"{self._name}/{t}" for t in texts]

    def _unless_dropped(self, texts: Sequence[str], parse: Any, dropped: set[str]) -> list[str]:
        """Leave out the coordinator's edits of dropped columns, as if the file had none such."""
        headers = self._table.headers if self._table else ()
        columns = {text: set(columns_of(parse(text), self._name, headers)) for text in texts}
        return [text for text in texts if not (columns[text] and columns[text] <= dropped)]

    def _under_new_names(self, renamed: dict[str, str]) -> dict[str, Any]:
        """Return the operator's options, following each column that they name to its new name."""

        def names(wanted: str) -> list[str]:
            found = {old: renamed[old] for old in matching(wanted, list(renamed))}
            if odd := [new for old, new in found.items() if new != old and set(new) & set(":=/")]:
                raise Refusal(f"It cannot follow a column to the name {printable(odd[0], 60)}.")
            return [wanted] if all(old == new for old, new in found.items()) else [*found.values()]

        given, own = self._given, self._options.given()
        own |= {role: names(own[role])[0] for role in ROLES if role in own}
        own["drop"] = [name for wanted in given.drop for name in names(wanted)]
        own["recode"] = [
            f"{self._name}/{name}:{edit.old}={edit.new}"
            for edit in given.recodes()
            for name in names(at_site(edit, self._name) or edit.target)
        ]
        if given.missing:
            gaps = ((name, gap) for wanted, gap in given.gaps() for name in names(wanted))
            own["missing"] = [f"{name}={gap}" if name else gap for name, gap in gaps]
        if given.categorical:
            own["categorical"] = [name for wanted in given.categorical for name in names(wanted)]
        return own

    def _check_header(self) -> None:
        """Stop if the columns' names may be a patient's row. Without a label, nothing else would."""
        table = self._table
        if table is None or not table.headed or self._given.header is not None:
            return
        for name, column in table.columns.items():
            if value_key(name) in map(value_key, column.text_counts()):
                raise InputError(
                    f"In {self._source.name}, the column '{name}' also has that as a value, so the "
                    "first row may be a header or data. Say which: --header 1 or --header none."
                )


def data_options(options: JoinOptions) -> DataOptions:
    """Return those of a site's options that are about its data, whose files must exist."""
    own = {k: v for k, v in options.given().items() if k in DataOptions.model_fields}
    if len(own.get("data", [])) != 1:
        raise InputError("Give --data one file or image folder: this site's own rows.")
    for path in filter(None, [*options.data, options.test]):
        if path not in KNOWN and not (plugins.file_of(path) or Path(path)).exists():
            raise InputError(f"{path} does not exist. Check the path.")
    return DataOptions.of(own)


def _matching(wanted: Sequence[str], headers: Sequence[str]) -> set[str]:
    return {name for pattern in wanted for name in matching(pattern, headers)}


def _source(text: str) -> Source:
    return (
        Source(text.rpartition(":")[2], made_by(text))
        if plugins.file_of(text)
        else Source(text, text)
    )
