"""Codes with leading or trailing zeros, in files that may not all have kept them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from unskew.core.errors import InputError, quoted
from unskew.data.names import header_key, recode_option, value_key
from unskew.data.originals import Original
from unskew.data.spellings import (
    code_key,
    differ_in_format,
    has_leading_zero,
    plain_name,
    stripped_twin,
)
from unskew.data.table import Column, Table

FEWEST_CODES = 5  # rows. Fewer with a leading zero are taken for amounts that were typed so


def in_one_format(columns: Sequence[Column]) -> list[Column]:
    """Write one column's numbers plainly in all the files, if some have 01 and others 1."""
    if len(columns) < 2 or not any(map(_spelled_codes, columns)):
        return list(columns)
    if not differ_in_format([column.as_names()[0] for column in columns]):
        return list(columns)
    return list(map(without_zeros, columns))


def without_zeros(column: Column) -> Column:
    """Forget how the column's numbers were padded."""

    def plain(cell: Original) -> Original:
        return cell._replace(name=plain_name(cell.name))

    originals = column.originals
    if originals is not None:
        originals = replace(originals, values=list(map(plain, originals.values)))
    return replace(column, texts=list(map(plain_name, column.texts)), originals=originals)


def inputs_in_one_format(tables: Sequence[Table], names: Sequence[str]) -> list[Table]:
    """Apply `in_one_format` to the columns with these names."""
    changed = {header_key(n): in_one_format([table.column(n) for table in tables]) for n in names}
    return [
        replace(
            table,
            columns={
                name: changed[key][place] if (key := header_key(name)) in changed else column
                for name, column in table.columns.items()
            },
        )
        for place, table in enumerate(tables)
    ]


def check_zeros_were_kept(name: str, columns: Mapping[str, Column]) -> None:
    """Refuse a file that seems to have lost zeros which tell codes apart. `columns` are by site."""
    if not any(map(_spelled_codes, columns.values())):
        return
    values = {site: list(column.as_names()[0]) for site, column in columns.items()}
    if twin := stripped_twin(values):
        site, plain, other_site, padded = twin
        raise InputError(
            f"Column '{name}' has codes with leading zeros at site {other_site}, such as {padded}, "
            f"and none at site {site}, which has {plain}. A spreadsheet may have removed them: "
            "export that file again with the column as text. Or say which code is meant, with "
            f"{recode_option(site, name, plain, padded)} or {recode_option(site, name, plain, plain)}."
        )


def check_amounts(name: str, column: Column, source: str) -> None:
    """Refuse a column of nothing but numbers in which 0389 and 389 would become one amount."""
    if column.texts or column.originals is None:
        return
    is_padded = column.originals.where(lambda cell: has_leading_zero(cell.name) and not cell.code)
    if is_padded.sum() < FEWEST_CODES:
        return
    twins = np.flatnonzero(is_padded & np.isin(column.numbers, column.numbers[~is_padded]))
    if twins.size:
        padded = next(iter(column[twins[:1]].as_names()[0]))
        raise InputError(
            f"In {source}, column '{name}' has both {padded} and {plain_name(padded)}. If these are "
            f"different codes, add --categorical {quoted(name)}. If they are one amount, write them "
            f"alike. Or leave it out with --drop {quoted(name)}."
        )


def _spelled_codes(column: Column) -> bool:
    cells = column.originals.values if column.originals else ()
    names = [*column.texts, *(cell.name for cell in cells)]
    return any(code_key(name) != value_key(name) for name in names if name[:1].isdigit())
