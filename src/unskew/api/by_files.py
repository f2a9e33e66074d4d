"""Taking up a study by files, of any kind, where the last command left it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from unskew.api.arguments import Arguments
from unskew.api.launch import stoppable
from unskew.api.results import Comparison, FinishedStudy, RunResult
from unskew.api.train import read_result
from unskew.deployment.coordinator.connect import connected, find_study_by_files
from unskew.deployment.plans.plan import plan_of
from unskew.options.files import read_config
from unskew.options.studies import StudyConfig
from unskew.runs.files.folders import JOURNAL
from unskew.runs.files.names import CONFIG
from unskew.runs.progress import Progress
from unskew.transport.mailbox.folder import SUFFIX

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


def closing_reminder(out: Path) -> str:
    """Return a line on the last step of the study in `out`, while its mailbox holds closing notices."""
    root = Path(read_config(out / JOURNAL / CONFIG)["mailbox"])
    if not any(root.glob(f"*/*-closing{SUFFIX}")):
        return ""
    return (
        f"Last, send each site its closing notice from {root}, unless it has it or shares that.\n"
    )
