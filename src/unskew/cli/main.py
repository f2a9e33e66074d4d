"""The `unskew` command. Each subcommand imports what it needs only when it runs."""

import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

import unskew
from unskew.api.catalogue import catalogue
from unskew.cli.flags import with_flags
from unskew.core import plugins
from unskew.core.errors import InputError
from unskew.study.config import CompareConfig, RunConfig

BAD_INPUT, DIVERGED, INTERRUPTED = 2, 3, 130

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ConfigFile = Annotated[
    str | None,
    typer.Argument(help="A TOML file of options. Flags override it.", show_default=False),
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


@app.command()
@with_flags(CompareConfig)
def compare(
    config: ConfigFile = None, out: Out = None, quiet: Quiet = False, **options: Any
) -> None:
    """Train several methods on the same split, start and client sequence."""
    with _explained():
        _conclude(unskew.compare(config, out=out, quiet=quiet, **options))


@app.command()
@with_flags(RunConfig)
def run(config: ConfigFile = None, out: Out = None, quiet: Quiet = False, **options: Any) -> None:
    """Train one method."""
    with _explained():
        _conclude(unskew.run(config, out=out, quiet=quiet, **options))


@app.command()
def resume(
    folder: Annotated[str, typer.Argument(help="Its --out folder.")], quiet: Quiet = False
) -> None:
    """Continue a run or a comparison."""
    with _explained():
        _conclude(unskew.resume(folder, quiet=quiet))


@app.command("list")
def list_(
    kind: Annotated[str, typer.Argument(metavar="methods|datasets|models|partitions")],
    as_json: Annotated[bool, typer.Option("--json", help="Print a list of objects.")] = False,
) -> None:
    """Show what exists, with parameters and defaults."""
    with _explained():
        entries = catalogue(kind)
    if as_json:
        print(json.dumps(entries, indent=2))
        return
    width = max(len(entry["name"]) for entry in entries)
    for entry in entries:
        print(f"{entry['name']:{width}}  {entry['about']}")
        for key, default in entry["params"].items():
            about = entry.get("help", {}).get(key) or ""
            print(f"{'':{width}}    {key}={'' if default is None else default}  {about}".rstrip())


def _conclude(result: "unskew.RunResult | unskew.Comparison") -> None:
    print(result)
    if isinstance(result, unskew.RunResult) and result.summary.divergence is not None:
        print(f"Diverged {result.summary.divergence}. Try a lower --lr.", file=sys.stderr)
        raise typer.Exit(DIVERGED)


@contextmanager
def _explained() -> Iterator[None]:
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


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console that lacks "±" must not lose a result
    app(prog_name="unskew")
