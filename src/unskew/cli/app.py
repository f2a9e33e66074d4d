"""What all the commands share."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

import unskew
from unskew.core import plugins
from unskew.core.errors import InputError

BAD_INPUT, DIVERGED, INTERRUPTED = 2, 3, 130
DATA_SUFFIX = re.compile(r"(?i)\.(csv|tsv|data|xlsx|parquet|npz|gz|zip)$")

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _not_data(path: str | None) -> str | None:
    if path and DATA_SUFFIX.search(path):
        raise typer.BadParameter(f"{path} is data, not a config. Put --data before each file.")
    return path


ConfigFile = Annotated[
    str | None,
    typer.Argument(
        help="A TOML file of options. Flags override it.", show_default=False, callback=_not_data
    ),
]
Out = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="The folder for the results. Default: a new one in runs/."),
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"unskew {unskew.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Federated learning when the clients' data differ. Try: unskew compare"""


def conclude(result: object) -> None:
    print(result)
    if isinstance(result, unskew.RunResult) and result.summary.divergence is not None:
        print(f"Diverged {result.summary.divergence}. Try a lower --lr.", file=sys.stderr)
        raise typer.Exit(DIVERGED)


@contextmanager
def explained() -> Iterator[None]:
    """One message and an exit status in place of a traceback, for all that a user can mend."""
    try:
        yield
    except KeyboardInterrupt as stop:
        print(f"Interrupted. {stop}".rstrip(), file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    except Exception as error:
        own_code = not isinstance(error, InputError) and plugins.place_of(error)
        if os.environ.get("UNSKEW_TRACEBACK") or not (own_code or isinstance(error, InputError)):
            raise
        hint = "Correct it there; UNSKEW_TRACEBACK=1 shows the traceback."
        message = f"Your code failed: {plugins.explain(error)}. {hint}" if own_code else error
        print(f"Error: {message}", file=sys.stderr)
        raise typer.Exit(BAD_INPUT) from None
