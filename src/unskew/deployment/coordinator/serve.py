"""Checking a study's options, and connecting to its sites: real ones, or a rehearsal's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from unskew.analyses.diagnosis import check_free, run_config
from unskew.comparison.plan import plan as comparison_plan
from unskew.core.errors import listed
from unskew.core.stop import StopRequest
from unskew.data.read_options import LAYOUT
from unskew.deployment.coordinator.answers import kept_answers
from unskew.deployment.coordinator.connect import connected
from unskew.deployment.coordinator.coordinator import Coordinator
from unskew.deployment.coordinator.prepare import (
    RemoteInputs,
    check_servable,
)
from unskew.deployment.coordinator.rehearsal import Rehearsal
from unskew.deployment.plans.plan import SIMULATION_ONLY, Plan, for_real_sites, plan_of
from unskew.options.compare import CompareConfig
from unskew.options.diagnose import DiagnoseConfig
from unskew.options.run import RunConfig
from unskew.runs.files import folders
from unskew.runs.inputs import Inputs
from unskew.runs.new_work import hold_new_work_to_codebook
from unskew.runs.progress import Progress
from unskew.runs.resolve import resolve_run

AT_SITES = {"device": "cpu", "data": ["sites"]}


class Study(NamedTuple):
    settings: RunConfig | CompareConfig
    inputs: Inputs
    coordinator: Coordinator


@contextmanager
def served(
    settings: RunConfig | CompareConfig,
    objects: Mapping[str, Any],
    out: Path,
    progress: Progress,
    stop: StopRequest,
    begun: Plan | None = None,
) -> Iterator[Study]:
    """Reach sites that run elsewhere. `begun` is the plan with which a resumed study began."""
    settings = type(settings).of(settings.given() | AT_SITES)
    _check(settings, objects, out)
    if layout := [f"--{key}" for key in LAYOUT if getattr(settings, key)]:
        progress.say(
            f"A site says itself how its file is laid out: give {listed(layout)} to `join`."
        )
    plan = plan_of(settings)
    if begun is not None and plan.settles(begun):
        plan = begun
    with (
        connected(settings, plan, out, stop, progress) as link,
        kept_answers(link, out) as answers,
    ):
        is_resumable = not isinstance(settings, DiagnoseConfig) and not settings.mailbox
        coordinator = Coordinator(link, settings, answers if is_resumable else None)
        inputs = RemoteInputs(settings, objects, coordinator)
        yield Study(settings, inputs, coordinator)


@contextmanager
def rehearsed(
    settings: RunConfig | CompareConfig,
    objects: Mapping[str, Any],
    out: Path,
    progress: Progress,
    stop: StopRequest,
) -> Iterator[Study]:
    """Start a process for each site on this machine, and listen for them."""
    _check(settings, objects, out)
    inputs = Inputs(settings, objects)
    hold_new_work_to_codebook(inputs, out, progress)
    if isinstance(settings, RunConfig):
        runs = [resolved(settings, inputs)]
    else:
        runs = [RunConfig.of(run.config) for run in comparison_plan(settings, inputs).runs]
    rehearsal = Rehearsal.of_runs(settings, inputs, runs, out)
    with rehearsal.running(settings, plan_of(settings), stop, progress) as link:
        yield Study(settings, inputs, Coordinator(link, settings, simulated=rehearsal.simulated))


def without_simulation(values: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    """So that the config which won in simulation can be served as it is."""
    if values.get("engine") != "sites" and (left := [k for k in SIMULATION_ONLY if k in values]):
        progress.say(f"Real sites bring their own rows, so these are ignored: {listed(left, 9)}.")
    return for_real_sites(values)


def _check(settings: RunConfig | CompareConfig, objects: Mapping[str, Any], out: Path) -> None:
    """Check all that can be checked before the sites are kept waiting."""
    if isinstance(settings, DiagnoseConfig):
        check_free(out, settings.mailbox)
        return
    if isinstance(settings, RunConfig):
        kind, methods = "run", [settings.method]
    else:
        is_given = "methods" in settings.model_fields_set
        kind, methods = "comparison", settings.bare_methods if is_given else []
    check_servable(settings, Inputs(settings, objects), methods)
    folders.earlier_work(out, kind)


def resolved(settings: RunConfig, inputs: Inputs) -> RunConfig:
    """The one run of a study that is no comparison."""
    if isinstance(settings, DiagnoseConfig):  # which compares single sites' replies
        settings = RunConfig.of(run_config(settings).given() | {"secure_aggregation": False})
    return resolve_run(settings, inputs)
