"""Holding a site's file to a plan: for `unskew check`, and before the site takes part in a study."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from unskew.core.errors import InputError, listed, quoted
from unskew.data.checks.fit.expected import MOST_EXAMPLES, Expected
from unskew.data.checks.fit.findings import Finding, Kind, rows_have
from unskew.data.checks.fit.table import cells_of, findings_in_table, with_stray_rows_named
from unskew.data.names import matching
from unskew.data.read_options import ReadOptions
from unskew.data.table import Table
from unskew.deployment.plans.expectations import expectations_of
from unskew.deployment.plans.plan import STATISTICS
from unskew.deployment.plans.scope import Scope
from unskew.deployment.site_process.own_file import OwnFile, data_options
from unskew.deployment.site_process.policy import Policy
from unskew.options.run import Options
from unskew.options.sites import JoinOptions
from unskew.report.file_check import finding_in_words, heading_of, how_to_mend

FAILED = (
    "Its file does not pass the check against the plan. "
    "Its operator has been told why. Once it is mended, run this again."
)

NO_SUCH_COLUMN = (
    "Its file has no column {}. Correct the plan or, if the site calls it otherwise, have its "
    "operator give --rename."
)
GOES_ON = (
    "This study has differential privacy, so the site takes part despite these problems: a refusal "
    "would tell the coordinator about single rows. A cell that cannot be used counts as missing."
)
OF_THE_WHOLE_FILE = {
    Kind.TOO_FEW_PEOPLE: (
        "It has too few people for its --min-cell. Hold out fewer rows, check any --group, or leave "
        "it out of --sites."
    ),
    Kind.REPEATING_IDENTIFIER: (
        "An identifier repeats in its file, so a person may have several rows. Name that column in "
        "--group, or have its operator do so."
    ),
}


class Misfit(InputError):
    """A site's file has failed the check. The coordinator may read `told`, and nothing else."""

    def __init__(self, message: str, told: str) -> None:
        super().__init__(message)
        self.told = told


@dataclass(frozen=True)
class FileCheck:
    """The number of rows in a site's table, what was found in it, and notes on how it was read."""

    rows: int = 0
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_problem]

    @property
    def remarks(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.is_problem]


def require_fit(
    scope: Scope, name: str, options: JoinOptions, show: Callable[[str], None], is_new: bool
) -> None:
    """Check the file of the site `name` afresh, and `show` its operator what was found.

    What does not stop the site is shown only if the study `is_new`.

    Raises:
        Misfit: If the site may not take part. In a private study only an absent column has that
            effect, since a refusal that one row can cause would escape the noise.
    """
    found = check_file(scope, own_file(name, options), options)
    problems = stopping = found.problems
    if is_private(scope):
        stopping = [problem for problem in problems if problem.kind == Kind.MISSING_COLUMN]
    for finding in [*found.remarks, *problems] if is_new or stopping else ():
        show(f"{finding_in_words(finding)}\n")
    if is_new and problems and not stopping:
        show(GOES_ON)
    if stopping:
        headings = ". ".join(map(heading_of, stopping))
        mend = how_to_mend(stopping, options.given())
        message = f"The site's file does not pass the check. {headings}. {mend}"
        raise Misfit(message, _for_the_coordinator(stopping, scope))


def _for_the_coordinator(problems: Sequence[Finding], scope: Scope) -> str:
    """Name the plan's columns that are absent, or a problem of the whole file, or else no detail.

    Any other column or kind would depend on the cells and on the bounds. By varying those, a
    coordinator could then search many columns at once for their largest values.
    """
    absent = {problem.column for problem in problems if problem.kind == Kind.MISSING_COLUMN}
    if named := [f"'{name}'" for name in scope.named_columns if name in absent]:
        return NO_SUCH_COLUMN.format(listed(named, 12))
    kinds = (problem.kind for problem in problems)
    return next((OF_THE_WHOLE_FILE[kind] for kind in kinds if kind in OF_THE_WHOLE_FILE), FAILED)


def would_answer(scope: Scope, policy: Policy) -> bool:
    """Tell whether a site's limits allow a plan. If not, even the check's result must stay."""
    work = [STATISTICS] if scope.plan.kind == "statistics" else scope.analyses or scope.methods
    return policy.accepts_any(work) and (is_private(scope) or not policy.terms.noise)


def is_private(scope: Scope) -> bool:
    return getattr(scope.config, "epsilon", None) is not None


def own_file(name: str, options: JoinOptions) -> OwnFile:
    return OwnFile(name, data_options(options), options.min_cell)


def check_file(scope: Scope, file: OwnFile, options: JoinOptions) -> FileCheck:
    """Find all that keeps a site's table from fitting a plan, under the site's own `options`.

    Raises:
        InputError: If the file cannot be read as a table at all.
    """
    reading = file.reading(scope.reading, scope.schema if is_private(scope) else None)
    if not (sheets := file.sheets(reading)):  # images and arrays have no columns
        return FileCheck()
    table, *tests = (sheet.table for sheet in sheets)
    columns = expectations_of(scope, reading, table.headers)
    findings = with_stray_rows_named(list(findings_in_table(table, columns, reading)))
    for test in tests:
        findings += (
            replace(finding, text=f"In the test file {test.sources[0]}: {finding.text}")
            for finding in findings_in_table(test, columns, reading)
            if finding.is_problem and finding.kind not in (Kind.CONSTANT, Kind.EMPTY)
        )
    findings += _repeating_identifiers(file, scope.reading, table)
    has_holdout = isinstance(scope.config, Options) and not tests
    held_out = scope.options.test_fraction if has_holdout else 0
    findings += _too_few_people(table, columns, reading, options.min_cell, held_out)
    notes = [f"{table.sources[0]} was read as follows: {', '.join(sheets[0].account)}."]
    notes += (note for sheet in sheets for note in sheet.notes)
    return FileCheck(len(table), [_unless_allowed(f, options.allow) for f in findings], notes)


def _repeating_identifiers(file: OwnFile, asked: ReadOptions, table: Table) -> Iterator[Finding]:
    for name, ids in file.repeating_identifiers(asked).items():
        repeats = (ids >= 0) & (np.bincount(ids + 1)[ids + 1] > 1)
        numbers = table.origin[repeats, 1] if len(ids) == len(table) else np.empty(0)
        yield Finding(
            name,
            Kind.REPEATING_IDENTIFIER,
            int(repeats.sum()),
            f"It looks like an identifier, and {rows_have(repeats.sum())} a value that another has "
            "too. One person's rows would count as several people, and could be given away.",
            f"If it names no person, give --categorical {quoted(name)}. If it does, add this.",
            (f"--group {quoted(name)}",),
            tuple(numbers[:MOST_EXAMPLES].tolist()),
        )
        return  # one --group settles the others, such as a name beside a number


def _too_few_people(
    table: Table, columns: Sequence[Expected], reading: ReadOptions, min_cell: int, held_out: float
) -> Iterator[Finding]:
    """Count those whom a study could use. In training, that is people with an outcome."""
    is_usable, people = np.ones(len(table), bool), np.arange(len(table))
    for expected in columns:
        names = matching(expected.name, table.headers)
        is_needed = expected.role == "group" or not (
            expected.role == "input" or expected.is_analysed
        )
        if is_needed and len(names) == 1:
            column = cells_of(table, names[0], expected, reading).column
            is_usable &= ~column.is_blank | column.is_blank.all()  # which is a problem of its own
            if expected.role == "group" and not column.is_blank.all():
                people = column.as_names()[1]
    count = len(np.unique(people[is_usable]))
    if count - math.ceil(held_out * count - 0.5) < min_cell:
        kept = " after it has held some out for testing" if held_out else ""
        text = f"The study could use {count:,} of its people, and needs {min_cell}{kept}."
        advice = "Check that this is the whole file. If it is, this site is too small to take part."
        yield Finding("", Kind.TOO_FEW_PEOPLE, len(table), text, advice)


def _unless_allowed(finding: Finding, allowed: Sequence[str]) -> Finding:
    """Turn a problem into a remark if an entry of `--allow` covers it and a study can bear it."""
    for entry in allowed if finding.is_problem and finding.if_allowed else ():
        column, _, kind = entry.rpartition(":")
        is_kind = kind.strip().lower().replace("-", "_") == finding.kind
        if matching(column.strip() if is_kind else entry, [finding.column]):
            advice = f"This site allows that. {finding.if_allowed}"
            return replace(finding, advice=advice, options=(), is_problem=False)
    return finding
