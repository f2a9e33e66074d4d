"""`serve` and `rehearse`: a diagnosis, a run of one `method`, or else a comparison."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from unskew.api.arguments import PathLike, gather
from unskew.api.conducting import conduct_comparison, conduct_run, stoppable
from unskew.api.diagnosing import Diagnosis, conduct_diagnosis
from unskew.api.results import Comparison, RunResult
from unskew.core.errors import InputError, listed
from unskew.core.stopping import StopRequest
from unskew.sites.comparing import SitesBackend
from unskew.sites.coordinator import Coordinator, listening
from unskew.sites.messages import Cut
from unskew.sites.rehearsal import Rehearsal
from unskew.sites.staging import RemoteInputs, RemoteStage, check_servable, servable
from unskew.study import folders
from unskew.study.comparison.executing import runs_begun
from unskew.study.comparison.planning import plan
from unskew.study.diagnosing import check_free, run_config
from unskew.study.inputs import Inputs
from unskew.study.options.compare import SHORT_LIST, CompareConfig
from unskew.study.options.diagnose import DiagnoseConfig, diagnose_config
from unskew.study.options.run import Options, RunConfig
from unskew.study.options.sites import SIMULATION_ONLY, SiteOptions
from unskew.study.progress import Progress
from unskew.study.resolving import VALIDATION_FRACTION, resolve_run

Result = RunResult | Comparison | Diagnosis

AT_SITES = {"engine": "sites", "device": "cpu"}
NO_DATA = {"data": ["sites"]}


def serve(
    config: PathLike | None = None, *, quiet: bool = False, diagnose: bool = False, **options: Any
) -> Result:
    given, progress = gather(config, options, "serve"), Progress(quiet)
    values = without_simulation(given.values, progress)
    settings = _settings(values | AT_SITES | NO_DATA, given.objects, given.out, diagnose)
    with stoppable(given.out) as stop, listening(settings, stop, progress.tell) as link:
        coordinator = Coordinator(link, settings)
        inputs = RemoteInputs(settings, given.objects, coordinator, first_cut(settings))
        return _conduct(settings, inputs, coordinator, given.out, progress, stop)


def rehearse(
    config: PathLike | None = None, *, quiet: bool = False, diagnose: bool = False, **options: Any
) -> Result:
    given, progress = gather(config, options, "rehearsal"), Progress(quiet)
    values = {key: value for key, value in given.values.items() if key not in ("certs", "sites")}
    settings = _settings(values | {"engine": "sites"}, given.objects, given.out, diagnose)
    inputs = Inputs(settings, given.objects)
    if isinstance(settings, RunConfig):
        runs = [resolve_run(_single(settings), inputs)]
    else:
        runs = [RunConfig.of(run.config) for run in plan(settings, inputs).runs]
    rehearsal = Rehearsal(settings, inputs, runs, given.out.with_name(f"{given.out.name}-sites"))
    own = {key: values.get(key) for key in SiteOptions.model_fields}
    place = SiteOptions.of(own | {"certs": str(rehearsal.certify()), "listen": "127.0.0.1:0"})
    with (
        stoppable(given.out) as stop,
        closing(rehearsal),
        listening(place, stop, progress.tell, rehearsal.watch, rehearsal.names) as link,
    ):
        rehearsal.start(link.hub.address)
        coordinator = Coordinator(link, place, dealt=rehearsal.dealt)
        return _conduct(settings, inputs, coordinator, given.out, progress, stop)


def without_simulation(values: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    """So that the config which won in simulation can be served as it is."""
    if values.get("engine") != "sites" and (left := [k for k in SIMULATION_ONLY if k in values]):
        progress.say(f"Real sites bring their own rows, so these are ignored: {listed(left, 9)}.")
    return {key: value for key, value in values.items() if key not in SIMULATION_ONLY}


def first_cut(settings: Options) -> Cut:
    """The sites are surveyed under it before any run is planned."""
    single = {key: getattr(settings, key) for key in Options.model_fields}
    return Cut.of(RunConfig.of(single | {"folds": None, "validation_fraction": None}))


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
        if "methods" not in values:
            values.setdefault("validation_fraction", VALIDATION_FRACTION)
            values["methods"] = list(filter(servable, SHORT_LIST))
        settings = CompareConfig.of(values)
        methods = settings.methods
    check_servable(Inputs(settings, objects), methods)
    folders.earlier_work(out, "run" if isinstance(settings, RunConfig) else "comparison")
    return settings


def _single(settings: RunConfig) -> RunConfig:
    return run_config(settings) if isinstance(settings, DiagnoseConfig) else settings


def _conduct(
    settings: RunConfig | CompareConfig,
    inputs: Inputs,
    coordinator: Coordinator,
    out: Path,
    progress: Progress,
    stop: StopRequest,
) -> Result:
    if isinstance(settings, RunConfig):
        staged = RemoteStage(inputs, coordinator).prepare(resolve_run(_single(settings), inputs))
        if isinstance(settings, DiagnoseConfig):
            return conduct_diagnosis(
                replace(staged, diagnosing=True), settings.measures, out, progress
            )
        return conduct_run(settings, staged, out, progress, stop)
    summary = plan(settings, inputs, runs_begun(out))
    return conduct_comparison(summary, SitesBackend(inputs, coordinator), out, progress, stop)
