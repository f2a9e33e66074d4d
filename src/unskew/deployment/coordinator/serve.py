"""Checking a study's options, and connecting to its sites: real ones, or a rehearsal's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from unskew.analyses.diagnosis import check_free, run_config
from unskew.comparison.plan import plan
from unskew.core.errors import InputError, listed
from unskew.core.stop import StopRequest
from unskew.deployment.coordinator.answers import kept_answers
from unskew.deployment.coordinator.coordinator import Coordinator, listening
from unskew.deployment.coordinator.prepare import (
    RemoteInputs,
    check_servable,
)
from unskew.deployment.coordinator.rehearsal import Rehearsal
from unskew.deployment.site_process.own_file import LAYOUT
from unskew.options.compare import CompareConfig
from unskew.options.diagnose import DiagnoseConfig, diagnose_config
from unskew.options.fields import Scope
from unskew.options.run import RunConfig
from unskew.options.sites import SiteOptions
from unskew.runs.files import folders
from unskew.runs.inputs import Inputs
from unskew.runs.progress import Progress
from unskew.runs.resolve import resolve_run

AT_SITES = {"engine": "sites", "device": "cpu"}
SIMULATION_ONLY = RunConfig.within(Scope.SIMULATION)
NO_DATA = {"data": ["sites"]}


class Study(NamedTuple):
    settings: RunConfig | CompareConfig
    inputs: Inputs
    coordinator: Coordinator


@contextmanager
def served(
    values: Mapping[str, Any],
    objects: Mapping[str, Any],
    out: Path,
    diagnose: bool,
    progress: Progress,
    stop: StopRequest,
) -> Iterator[Study]:
    """Listen for sites that run elsewhere."""
    values = without_simulation(values, progress) | AT_SITES | NO_DATA
    settings = _settings(values, objects, out, diagnose)
    if layout := [f"--{key}" for key in LAYOUT if values.get(key)]:
        progress.say(
            f"A site says itself how its file is laid out: give {listed(layout)} to `join`."
        )
    with listening(settings, stop, progress.tell) as link, kept_answers(link, out) as answers:
        coordinator = Coordinator(link, settings, None if diagnose else answers)
        inputs = RemoteInputs(settings, objects, coordinator)
        yield Study(settings, inputs, coordinator)


@contextmanager
def rehearsed(
    values: Mapping[str, Any],
    objects: Mapping[str, Any],
    out: Path,
    diagnose: bool,
    progress: Progress,
    stop: StopRequest,
) -> Iterator[Study]:
    """Start a process for each site on this machine, and listen for them."""
    values = {key: value for key, value in values.items() if key not in ("certs", "sites")}
    settings = _settings(values | {"engine": "sites"}, objects, out, diagnose)
    inputs = Inputs(settings, objects)
    if isinstance(settings, RunConfig):
        runs = [resolved(settings, inputs)]
    else:
        runs = [RunConfig.of(run.config) for run in plan(settings, inputs).runs]
    rehearsal = Rehearsal.of_runs(settings, inputs, runs, out)
    with rehearsal.running(settings, stop, progress.tell) as link:
        yield Study(settings, inputs, Coordinator(link, settings, simulated=rehearsal.simulated))


def without_simulation(values: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    """So that the config which won in simulation can be served as it is."""
    if values.get("engine") != "sites" and (left := [k for k in SIMULATION_ONLY if k in values]):
        progress.say(f"Real sites bring their own rows, so these are ignored: {listed(left, 9)}.")
    return {key: value for key, value in values.items() if key not in SIMULATION_ONLY}


def _settings(
    values: dict[str, Any], objects: Mapping[str, Any], out: Path, diagnose: bool
) -> RunConfig | CompareConfig:
    """All that can be checked before the sites are kept waiting."""
    settings: RunConfig | CompareConfig
    if diagnose:
        check_free(out)
        place = {key: values[key] for key in SiteOptions.model_fields if key in values}
        return DiagnoseConfig.of(diagnose_config(values).given() | place)
    if values.get("measures"):
        raise InputError("--measures belongs to a diagnosis. Add --diagnose, or drop it.")
    if "method" in values and "methods" in values:
        raise InputError("--method trains one, and --methods compares several. Keep one of them.")
    if "method" in values:
        seeds = CompareConfig.of({"seeds": values.pop("seeds", None)}).given().get("seeds", [])
        partitions = values.pop("partition", [])
        partitions = [partitions] if isinstance(partitions, str) else partitions
        if len(seeds) > 1 or len(partitions) > 1:
            raise InputError("Several seeds or partitions make a comparison. Write --methods.")
        one = [{"seed": seed} for seed in seeds] + [{"partition": text} for text in partitions]
        settings = RunConfig.of(values | {k: v for option in one for k, v in option.items()})
        methods = [settings.method]
    else:
        if "seed" in values:
            values.setdefault("seeds", values.pop("seed"))
        settings = CompareConfig.of(values)
        methods = settings.bare_methods if "methods" in values else []
    check_servable(settings, Inputs(settings, objects), methods)
    folders.earlier_work(out, "run" if isinstance(settings, RunConfig) else "comparison")
    return settings


def resolved(settings: RunConfig, inputs: Inputs) -> RunConfig:
    """The one run of a study that is no comparison."""
    if isinstance(settings, DiagnoseConfig):  # which compares single sites' replies
        settings = RunConfig.of(run_config(settings).given() | {"secure_aggregation": False})
    return resolve_run(settings, inputs)
