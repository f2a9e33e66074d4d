"""Taking up a study by files, of any kind, where the last command left it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from unskew.api.arguments import Arguments
from unskew.api.launch import stoppable
from unskew.api.results import Comparison, FinishedStudy, RunResult
from unskew.api.train import read_result
from unskew.deployment.coordinator.connect import connected, find_study_by_files
from unskew.deployment.plans.plan import plan_of
from unskew.options.studies import StudyConfig
from unskew.runs.progress import Progress

R = TypeVar("R")


def with_mailbox(
    settings: StudyConfig, given: Arguments, progress: Progress, carry_out: Callable[[Arguments], R]
) -> R | RunResult | Comparison | FinishedStudy:
    """Carry out a study in its folder. One that has ended is left as it is."""
    plan = plan_of(settings)
    out, has_ended = find_study_by_files(settings, plan, given.out if given.is_out_given else None)
    if not has_ended:
        return carry_out(replace(given, out=out))
    with stoppable(out) as stop, connected(settings, plan, out, stop, progress):
        pass  # which refuses another plan, and completes a closing that was cut off
    return read_result(out) if plan.kind in ("run", "comparison") else FinishedStudy(out)
