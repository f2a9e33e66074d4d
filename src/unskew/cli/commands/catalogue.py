import json
from typing import Annotated

import typer

from unskew.api.catalogue import catalogue
from unskew.cli.app import app, explained


@app.command("list")
def list_(
    kind: Annotated[str, typer.Argument(metavar="methods|datasets|models|partitions")],
    as_json: Annotated[bool, typer.Option("--json", help="Print a list of objects.")] = False,
) -> None:
    """Show what exists, with parameters and defaults."""
    with explained():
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
