import sys
from typing import Annotated

import typer

import unskew
from unskew.cli.app import app, conclude, explained
from unskew.cli.papers.catalogue import PAPERS
from unskew.options.files import config_text


# Everything after the paper's name, --help included, belongs to that paper's own parser.
@app.command(context_settings={"allow_interspersed_args": False}, no_args_is_help=True)
def paper(
    name: Annotated[str, typer.Argument(metavar="|".join(PAPERS), show_default=False)],
    flags: Annotated[
        list[str] | None,
        typer.Argument(help="Its flags, with --out DIR or --print. To list them: NAME --help."),
    ] = None,
) -> None:
    """Run a paper's own command line, or print the config that it amounts to."""
    from unskew.cli.papers.translation import translate

    with explained():
        line = translate(name, flags or [])
        for note in line.notes:
            print(note, file=sys.stderr)
        if line.only_print:
            print(config_text(line.options), end="")
        else:
            conclude(unskew.run(out=line.out, quiet=line.quiet, **line.options))
