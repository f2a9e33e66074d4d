from typing import Annotated, Any

import typer

import unskew
from unskew.cli.app import ConfigFile, Out, Quiet, app, conclude, explained
from unskew.cli.flags import with_flags
from unskew.study.compare_config import CompareConfig
from unskew.study.config import RunConfig


@app.command()
@with_flags(CompareConfig)
def compare(
    config: ConfigFile = None, out: Out = None, quiet: Quiet = False, **options: Any
) -> None:
    """Train several methods on the same split, start and client sequence."""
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
