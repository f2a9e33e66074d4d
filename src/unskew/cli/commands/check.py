from typing import Annotated, Any

import typer

import unskew
from unskew.cli.app import BAD_INPUT, Out, app, explained, not_data
from unskew.cli.commands.sites import PANEL
from unskew.cli.flags import with_flags
from unskew.options.sites import JoinOptions

ONLY_FOR_JOINING = {"address", "mailbox", "state", "plan", "yes", "stay", "max_message"}


@app.command(rich_help_panel=PANEL)
@with_flags(JoinOptions, {*ONLY_FOR_JOINING, "site", "normalize", "workers", "device"})
def check(
    plan: Annotated[
        str, typer.Argument(metavar="PLAN", help="The plan's TOML file.", callback=not_data)
    ],
    config: Annotated[
        str | None,
        typer.Argument(
            metavar="[SITE.toml]",
            help="A TOML file of this site's options. Flags override it.",
            show_default=False,
            callback=not_data,
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="SITE",
            help="This site's name. Default: its certificate's or its file's.",
        ),
    ] = None,
    out: Out = None,
    **options: Any,
) -> None:
    """At a site: does this file fit the plan, and what would leave? It sends nothing."""
    with explained():
        result = unskew.check(plan, config, name=name, out=out, **options)
        print(result)
        if not result.passed:
            raise typer.Exit(BAD_INPUT)
