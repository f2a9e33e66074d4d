"""`check`: whether a site's file fits a plan, and what the plan would take from the site."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unskew.api.arguments import PathLike, new_folder
from unskew.core.errors import InputError, abridged
from unskew.core.files import creating_privately, restrict_to_owner, write_atomic, write_json
from unskew.core.plugins import path_restored
from unskew.data.checks.fit.findings import Finding, toml_lines
from unskew.deployment.plans.outline import PlanOutline, outline_of
from unskew.deployment.plans.plan import read_plan
from unskew.deployment.plans.scope import Scope
from unskew.deployment.site_process.dry_run import dry_run, site_name
from unskew.deployment.site_process.file_check import FileCheck, is_private, would_answer
from unskew.deployment.site_process.policy import Policy
from unskew.options.files import read_site_options
from unskew.report.file_check import (
    allow_option,
    check_page,
    finding_in_words,
    how_to_mend,
    verdict_of,
)
from unskew.runs.files import folders
from unskew.runs.files.names import REPORT

FORMAT, FILE = 1, "check.json"


@dataclass(frozen=True)
class CheckResult:
    """What `check` found. Printing it gives the command's output.

    Attributes:
        folder: Where `report.html` and `check.json` are. It is as private as the data.
        rows: The number of rows in the file.
        problems: What fails the check. Each has a `column`, a `kind`, the number of `rows` that it
            affects, a `text`, and the `options` that may mend it.
        remarks: What is worth a look, and does not fail it.
        outline: What the plan is for, and what it would take from the site.
    """

    folder: Path
    rows: int
    problems: list[Finding]
    remarks: list[Finding]
    outline: PlanOutline
    _conclusion: Sequence[str] = field(default=(), repr=False)

    @property
    def passed(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        findings = map(finding_in_words, [*self.remarks, *self.problems])
        return "\n\n".join([str(self.outline), *findings, "\n".join(self._conclusion)])


@path_restored()
def check(
    plan: PathLike,
    config: PathLike | None = None,
    *,
    name: str | None = None,
    out: PathLike | None = None,
    **options: Any,
) -> CheckResult:
    """Check a site's file against a study's plan. It sends nothing, and runs no code of the plan's.

    Args:
        plan: The plan's TOML file, with its codebook beside it.
        config: A TOML file of the site's own options, which `options` override.
        name: The site's name, for the plan's `SITE/OLD=NEW`. Default: that in its certificate, or
            else that of its file.
        out: The folder for the report. A later check may use it again.
        **options: Those of `unskew join`, with `data` the path of the file.

    Returns:
        The problems and remarks. A file that does not fit returns normally.

    Example:
        >>> unskew.check("plan.toml", data="patients.csv", out="check").problems
    """
    if not isinstance(options.get("data"), str | os.PathLike | list | None):
        raise InputError("A site takes part with a file. Save the table, and give data= its path.")
    flags = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
    own, scope = (
        read_site_options(Path(config) if config else None, flags),
        Scope(read_plan(Path(plan))),
    )
    name, policy = name or site_name(own), Policy(own)
    folder = _free_folder(Path(out) if out else new_folder("check"))
    found, outline = dry_run(scope, name, own), outline_of(scope, scope.plan.sites or (), policy)
    joining = shlex.join(["unskew", "join", str(config or "SITE.toml"), "--plan", str(plan)])
    if any(value is not None for value in flags.values()):
        joining += " (with the options that you gave here)"
    steps = _next_steps(found, scope, policy, name, joining)
    about = {"plan": Path(plan).resolve(), "data": own.data[0], "outline": outline}
    notes = [*map(abridged, found.notes)]
    page = check_page(
        found.findings, found.rows, own.given(), next_steps=steps, notes=notes, **about
    )
    with creating_privately(), folders.writing(folder):
        restrict_to_owner(folder.resolve())
        write_json(folder / FILE, _record(found))
        write_atomic(folder / REPORT, page)
    conclusion = [verdict_of(found.problems, found.rows), *steps]
    if found.problems:
        conclusion.append(how_to_mend(found.problems, own.given()))
    report = shlex.quote(str(folder / REPORT))
    conclusion.append(
        f"The report is {report}. It can quote cells, so keep it as private as the data."
    )
    return CheckResult(folder, found.rows, found.problems, found.remarks, outline, conclusion)


def _next_steps(
    found: FileCheck, scope: Scope, policy: Policy, name: str, joining: str
) -> list[str]:
    """Say what the result means for taking part, which the command `joining` does."""
    steps = []
    if found.problems and is_private(scope):
        steps.append(
            "This study has differential privacy, so `unskew join` stops only for a missing column. "
            "Mend the rest before you join: the coordinator cannot know of it."
        )
    elif found.problems:
        steps.append("The site cannot take part until each is mended or allowed.")
    if not would_answer(scope, policy):
        steps.append(
            "With its present options this site would refuse the plan. Check --accept, "
            "--require-noise, --max-epsilon and --classes, and give any own method with --method."
        )
    elif not found.problems:
        steps.append(f"Once your site approves the plan, take part with: {joining}")
    edits = [*scope.reading.renames(), *scope.reading.recodes()]
    if any("/" in edit.target for edit in edits) and name not in (scope.plan.sites or ()):
        steps.append(
            f"The plan has options for single sites, and this site was taken to be '{name}'. If "
            "the study knows it by another name, check again with --name."
        )
    return steps


def _record(found: FileCheck) -> dict[str, Any]:
    def entry(finding: Finding) -> dict[str, Any]:
        return {
            "column": finding.column,
            "kind": finding.kind.value,
            "rows": finding.rows,
            "examples": list(finding.examples),
            "message": abridged(finding.text),
            "advice": abridged(finding.advice),
            "options": list(finding.options),
            "toml": toml_lines(finding.options),
            "allow": allow_option(finding),
        }

    return {
        "format": FORMAT,
        "rows": found.rows,
        "problems": list(map(entry, found.problems)),
        "remarks": list(map(entry, found.remarks)),
    }


def _free_folder(folder: Path) -> Path:
    """Accept a new or empty folder, or that of an earlier check."""
    if not (folder / FILE).is_file():
        folders.earlier_work(folder, "check")
    return folder
