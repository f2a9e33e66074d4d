"""The commands `describe` and `estimate`."""

from typing import Any

from unskew.cli.app import ConfigFile, Out, Quiet, app, explained
from unskew.cli.flags import with_flags
from unskew.options.analyses import DESCRIBE_ONLY, ESTIMATE_ONLY, UNUSED, AnalysisConfig
from unskew.options.sites import SiteOptions

_NOT_IN_ONE_PLACE = {*UNUSED, *SiteOptions.model_fields, "secure_aggregation", "label_above"}


@app.command()
@with_flags(AnalysisConfig, without={*_NOT_IN_ONE_PLACE, *ESTIMATE_ONLY, "describe", "seed"})
def describe(
    config: ConfigFile = None, out: Out = None, quiet: Quiet = False, **options: Any
) -> None:
    """Make a paper's Table 1 and Kaplan-Meier curves. For real sites: serve --describe."""
    with explained():
        from unskew.api import analyses

        print(analyses.describe(config, out=out, quiet=quiet, **options))


@app.command()
@with_flags(AnalysisConfig, without={*_NOT_IN_ONE_PLACE, *DESCRIBE_ONLY, "label"})
def estimate(
    config: ConfigFile = None, out: Out = None, quiet: Quiet = False, **options: Any
) -> None:
    """Fit a regression for odds ratios, hazard ratios and p-values. For real sites: serve --formula."""
    with explained():
        from unskew.api import analyses

        print(analyses.estimate(config, out=out, quiet=quiet, **options))
