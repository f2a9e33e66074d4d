from typing import Any

from unskew.cli.app import ConfigFile, Out, Quiet, app, explained
from unskew.cli.commands.sites import prepare_for_sites
from unskew.cli.flags import with_flags
from unskew.options.statistics import UNUSED, StatisticsConfig


@app.command()
@with_flags(StatisticsConfig, without=UNUSED)
def statistics(
    config: ConfigFile = None, out: Out = None, quiet: Quiet = False, **options: Any
) -> None:
    """Measure a table's means, spreads and counts with differential privacy, for --schema."""
    with explained():
        if options["certs"]:
            prepare_for_sites("statistics --certs")
        from unskew.api import statistics

        print(statistics.statistics(config, out=out, quiet=quiet, **options))
