"""What a site's operator reads about the check of their file, at the terminal and on a page."""

import textwrap
from collections.abc import Mapping, Sequence

from unskew.core.errors import abridged, quoted
from unskew.data.checks.fit.findings import PLACEHOLDER, Finding, Kind, toml_lines
from unskew.report.pages import render

WIDTH = 100  # of a line at the terminal
TITLES = {
    Kind.UNREADABLE: "the study cannot read the file as it is",
    Kind.TOO_FEW_PEOPLE: "too few people",
    Kind.REPEATING_IDENTIFIER: "an identifier that repeats",
    Kind.MISSING_COLUMN: "the column is missing",
    Kind.UNKNOWN_LEVEL: "values that the study does not know",
    Kind.UNKNOWN_LABEL: "outcomes that the study does not know",
    Kind.NOT_A_NUMBER: "values that are not numbers",
    Kind.NOT_A_DATE: "values that are not dates",
    Kind.NEGATIVE_TIME: "negative times",
    Kind.EVENT_CODE: "events that are not 0 or 1",
    Kind.OUT_OF_RANGE: "values out of range",
    Kind.MISSING_CODE: "a likely code for missing values",
    Kind.OTHER_UNIT: "a likely other unit",
    Kind.CONSTANT: "only one value",
    Kind.EMPTY: "no values",
}


def heading_of(finding: Finding) -> str:
    title = TITLES[finding.kind]
    return f"Column '{finding.column}': {title}" if finding.column else title.capitalize()


def allow_option(finding: Finding) -> str | None:
    """Return the option with which an operator accepts a problem, if a study can bear it."""
    if not (finding.is_problem and finding.if_allowed):
        return None
    return "--allow " + quoted(f"{finding.column.replace(',', '*')}:{finding.kind}")


def finding_in_words(finding: Finding) -> str:
    """Set out a finding for the terminal. An option is never broken over two lines."""
    lines = [f"{'Problem' if finding.is_problem else 'Remark'}. {heading_of(finding)}"]
    lines += _wrapped(f"{finding.text} {finding.place}") + _wrapped(finding.advice)
    lines += _both_forms(finding.options)
    if allow := allow_option(finding):
        lines += _wrapped(f"If the file is right as it is, allow it. {finding.if_allowed}")
        lines += _both_forms([allow])
    return "\n".join(abridged(line).replace("\n", " ") for line in lines)


def suggested_lines(problems: Sequence[Finding], given: Mapping[str, object]) -> list[str]:
    """Merge the problems' complete options with those `given`, as lines of the site's file."""
    options = [option for problem in problems for option in problem.options]
    return toml_lines((o for o in options if not o.endswith(f"={PLACEHOLDER}'")), given)


def how_to_mend(problems: Sequence[Finding], given: Mapping[str, object]) -> str:
    """Say what to do next. A TOML file may have each key only once, so the lines are merged."""
    text = "Mend the file or add the options, and then run the same command again."
    if not (lines := suggested_lines(problems, given)):
        return text
    intro = "If the suggested options are right, the site's TOML file needs these lines, each once:"
    return "\n".join([text, intro, *(f"    {abridged(line)}" for line in lines)])


def verdict_of(problems: Sequence[Finding], rows: int) -> str:
    if not problems:
        return f"The file fits the plan. It has {rows:,} rows."
    count = "is 1 problem" if len(problems) == 1 else f"are {len(problems):,} problems"
    return f"The file does not fit the plan yet. There {count}."


def check_page(
    findings: Sequence[Finding], rows: int, given: Mapping[str, object], **parts: object
) -> str:
    """Make the page of `unskew check`. The `parts` are the template's other values."""
    problems = [finding for finding in findings if finding.is_problem]
    return render(
        "check.html",
        title="Does this file fit the plan?",
        verdict=verdict_of(problems, rows),
        problems=problems,
        remarks=[finding for finding in findings if not finding.is_problem],
        lines=suggested_lines(problems, given),
        heading_of=heading_of,
        allow_option=allow_option,
        toml_lines=toml_lines,
        abridged=abridged,
        **parts,
    )


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(
        abridged(text), WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
    )


def _both_forms(options: Sequence[str]) -> list[str]:
    if not options:
        return []
    in_file = (f"    in your TOML file:   {line}" for line in toml_lines(options))
    return [f"    on the command line: {' '.join(options)}", *in_file]
