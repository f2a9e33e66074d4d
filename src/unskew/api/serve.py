"""`serve` and `rehearse`: analyses, a diagnosis, a run of one `method`, or else a comparison."""

from collections.abc import Callable
from typing import Any

from unskew.api.analyses import analyse
from unskew.api.arguments import PathLike, gather
from unskew.api.diagnose import Diagnosis, launch_diagnosis
from unskew.api.launch import launch_comparison, launch_run, stoppable
from unskew.api.results import Comparison, RunResult
from unskew.api.study_results import DescribeResult, EstimateResult
from unskew.comparison.plan import plan
from unskew.comparison.run import runs_begun
from unskew.core.errors import InputError
from unskew.core.plugins import path_restored
from unskew.deployment.coordinator.backend import SitesBackend
from unskew.deployment.coordinator.prepare import (
    RealSites,
)
from unskew.deployment.coordinator.serve import rehearsed, resolved, served, without_simulation
from unskew.options.analyses import AnalysisOptions
from unskew.options.compare import CompareConfig
from unskew.runs.progress import Progress

Result = RunResult | Comparison | Diagnosis | DescribeResult | EstimateResult


def serve(
    config: PathLike | None = None, *, quiet: bool = False, diagnose: bool = False, **options: Any
) -> Result:
    """Coordinate a study whose sites run `unskew join`.

    Args:
        config: A config file, which `options` override.
        quiet: Print no progress.
        diagnose: Diagnose the sites' data instead of training.
        **options: Those of `unskew serve`.

    Example:
        >>> from unskew.api.serve import serve
        >>> serve(certs="certs", label="disease", method="fedavg", out="runs/study")
    """
    given, progress = gather(config, options, "serve"), Progress(quiet)
    if _asks_for_analyses(given.values, diagnose):
        return analyse(given, without_simulation(given.values, progress), "served", progress)
    return _launch(served, given, diagnose, progress)


def rehearse(
    config: PathLike | None = None, *, quiet: bool = False, diagnose: bool = False, **options: Any
) -> Result:
    """Run a study as `serve` would, with a process for each site on this machine.

    Args:
        config: A config file, which `options` override.
        quiet: Print no progress.
        diagnose: Diagnose the sites' data instead of training.
        **options: Those of `unskew rehearse`.

    Example:
        >>> from unskew.api.serve import rehearse
        >>> rehearse(data=["a.csv", "b.csv"], label="disease", method="fedavg")
    """
    given, progress = gather(config, options, "rehearsal"), Progress(quiet)
    if _asks_for_analyses(given.values, diagnose):
        return analyse(given, given.values, "rehearsed", progress)
    return _launch(rehearsed, given, diagnose, progress)


def _asks_for_analyses(values: dict[str, Any], diagnose: bool) -> bool:
    """Tell whether a study describes or estimates. One that does cannot also train."""
    if values.get("describe") is False:
        del values["describe"]
    if not ("describe" in values or "formula" in values):
        if odd := [key for key in AnalysisOptions.model_fields if key in values]:
            flag = odd[0].replace("_", "-")
            raise InputError(f"--{flag} belongs to --describe or --formula. Add one, or drop it.")
        return False
    if other := "diagnose" if diagnose else next(filter(values.get, ["method", "methods"]), None):
        raise InputError(
            f"--describe and --formula make a study of their own, without --{other}. Serve the two "
            "one after the other."
        )
    return True


@path_restored()
def _launch(connect: Callable[..., Any], given: Any, diagnose: bool, progress: Progress) -> Result:
    out = given.out
    with (
        stoppable(out) as stop,
        connect(given.values, given.objects, out, diagnose, progress, stop) as study,
    ):
        settings, inputs, coordinator = study
        if isinstance(settings, CompareConfig):
            summary = plan(settings, inputs, runs_begun(out))
            backend = SitesBackend(inputs, coordinator, summary)
            return Comparison(out, launch_comparison(summary, backend, out, progress, stop))
        prepared = RealSites(inputs, coordinator, diagnose).prepare(resolved(settings, inputs))
        if diagnose:
            return launch_diagnosis(prepared, settings.measures, out, progress)
        return launch_run(settings, prepared, out, progress, stop)
