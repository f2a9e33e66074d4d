"""Who was analysed and who was left out, in words. No count is derived from others."""

from unskew.analyses.flow import FlowChart, FlowStep
from unskew.report.studies.numbers import counted, in_words
from unskew.report.studies.study import Provenance


def unit_of(flow: FlowChart) -> str:
    return "participant" if flow.people == flow.analysed else "observation"


def analysed_text(flow: FlowChart, record: Provenance) -> str:
    """Count those analysed, with their clusters where rows are grouped."""
    rows = counted(flow.analysed, unit_of(flow))
    if flow.people == flow.analysed:
        return rows
    column = record.options.get("group")
    return f"{rows} in {counted(flow.people, 'cluster')}" + (f" ({column})" if column else "")


def exclusions(flow: FlowChart) -> list[str]:
    """Give each step that left anybody out, with its count."""
    return [
        f"{_reason(step)} ({'number withheld' if step.removed is None else f'n = {step.removed:,}'})"
        for step in flow.steps
        if step.removed != 0
    ]


def included_text(flow: FlowChart, record: Provenance) -> str:
    """Say whom an analysis "included"."""
    analysed = analysed_text(flow, record)
    if not (steps := exclusions(flow)):
        return f"all {analysed}"
    held = "" if flow.held is None else f" out of {flow.held:,}"
    return f"{analysed}{held}, after excluding those {in_words(steps)}"


def _reason(step: FlowStep) -> str:
    reasons = []
    if step.conditions:
        reasons.append(f"not meeting {in_words(step.conditions)}")
    if step.missing:
        reasons.append(f"missing {in_words(step.missing, 'or')}")
    return ", or ".join(reasons)
