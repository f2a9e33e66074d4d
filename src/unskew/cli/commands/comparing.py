from typing import Annotated, Any

import typer

import unskew
from unskew.cli.app import ConfigFile, Out, Quiet, app, conclude, explained
from unskew.cli.flags import with_flags
from unskew.study.options.compare import CompareConfig
from unskew.study.options.run import RunConfig


@app.command()
@with_flags(CompareConfig)
def compare(
    config: ConfigFile = None, out: Out = None, quiet: Quiet = False, **options: Any
) -> None:
    """Train several methods on the same split, start and client sequence.

    Lists are swept, and each method's best chosen on validation rows: --lr 0.01,0.1 or
    --param fedprox.mu=0.01,0.1.
    """
    with explained():
        conclude(unskew.compare(config, out=out, quiet=quiet, **options))


@app.command()
@with_flags(RunConfig)
def run(config: ConfigFile = None, out: Out = None, quiet: Quiet = False, **options: Any) -> None:
    """Train one method."""
    with explained():
        conclude(unskew.run(config, out=out, quiet=quiet, **options))


@app.command()
def resume(
    folder: Annotated[str, typer.Argument(help="Its --out folder.")], quiet: Quiet = False
) -> None:
    """Continue a run or a comparison."""
    with explained():
        conclude(unskew.resume(folder, quiet=quiet))


@app.command()
def export(
    folder: Annotated[str, typer.Argument(help="The folder of a run or a comparison.")],
    figures: Annotated[str, typer.Option(metavar="pdf|svg", help="The figures' format.")] = "pdf",
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A new folder. Default: export/ in FOLDER.")
    ] = None,
) -> None:
    """Write a report's tables as Markdown and LaTeX, and its figures as PDF or SVG."""
    from unskew.api.training import read_result

    with explained():
        print(*read_result(folder).export(out, figures), sep="\n")
