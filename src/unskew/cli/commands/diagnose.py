from typing import Any

from unskew.cli.app import ConfigFile, Out, Quiet, app, explained
from unskew.cli.flags import with_flags
from unskew.options.diagnose import UNUSED, DiagnoseConfig


@app.command()
@with_flags(DiagnoseConfig, without=UNUSED)
def diagnose(
    config: ConfigFile = None, out: Out = None, quiet: Quiet = False, **options: Any
) -> None:
    """Measure how the sites' data differ, and suggest methods."""
    with explained():
        from unskew.api import diagnose

        print(diagnose.diagnose(config, out=out, quiet=quiet, **options))
