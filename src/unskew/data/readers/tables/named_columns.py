"""Finding the columns that an option such as `--label` names."""

from unskew.core.errors import InputError, quoted
from unskew.data.checks.column_sets import alike
from unskew.data.names import matching, no_column, rename_option
from unskew.data.table import Table


def columns_named(table: Table, wanted: str, flag: str) -> list[str]:
    """Return the columns that the option `flag` names, or raise an error with the fix."""
    if names := matching(wanted, table.headers):
        return names
    source = table.sources[0]
    if not table.headed and not wanted.isdecimal():
        raise InputError(
            f"{source} has no header, so no column is called '{wanted}'. Give {flag} a number from "
            f"1 to {len(table.headers)}, or name the columns with --columns."
        )
    old = alike(wanted, table.headers) or "OLD"
    fix = f"Correct {flag}, or add {rename_option(None, old, wanted)}."
    if len(matching(f"{wanted}*", table.headers)) > 1:
        fix = f"For one-hot columns, write {flag} {quoted(wanted + '*')}."
    raise no_column(wanted, table.headers, source, fix)
