"""`summary.json` of a `describe` or an `estimate`."""

from dataclasses import asdict
from typing import Any

from unskew.analyses.describe.results import Description
from unskew.analyses.estimate.inference import term_tests
from unskew.analyses.estimate.results import Estimates
from unskew.analyses.flow import FlowChart
from unskew.core.notes import as_note
from unskew.core.version import VERSION
from unskew.report.studies.data_files import estimates_data, plain
from unskew.report.studies.methods import methods_paragraph
from unskew.report.studies.model_words import event_text
from unskew.report.studies.study import Study

FORMAT = 1


def summary_of(study: Study) -> dict[str, Any]:
    record = study.record
    return plain(
        {
            "format": FORMAT,
            "kind": "estimate" if study.estimates else "describe",
            "version": VERSION,
            **_participants(study.flow),
            "sites": list(record.sites),
            **(_regression(study.estimates) if study.estimates else {}),
            **(_description(study.description) if study.description else {}),
            "cost": asdict(record.cost),
            "simulated": record.is_simulated,
            "min_cell": record.rules.min_cell,
            "secure_aggregation": record.rules.masks and not record.is_simulated,
            "notes": list(map(str, study.notes)),
            "note_kinds": [(note.kind.value, note.topic) for note in map(as_note, study.notes)],
            "methods": methods_paragraph(study),
            "config": dict(record.options),
        }
    )


def _participants(flow: FlowChart) -> dict[str, Any]:
    steps = [asdict(step) for step in flow.steps]
    chart = {"held": flow.held, "steps": steps, "analysed": flow.analysed}
    return {"n": flow.analysed, "people": flow.people, "flow": chart}


def _regression(estimates: Estimates) -> dict[str, Any]:
    model, fitted, by_site = estimates.model, estimates.fitted, estimates.by_site
    table, spread = estimates_data(estimates)["coefficients"], fitted.overdispersion
    return {
        "formula": model.formula,
        "family": model.family,
        "site_effect": model.site_effect,
        "outcome": estimates.design.outcome_name or model.selection.time,
        "event": event_text(estimates),
        "events": estimates.events,
        "clusters": fitted.clusters,
        "imputations": estimates.imputations,
        "log_likelihood": fitted.log_likelihood,
        "site_sd": fitted.site_sd,
        "residual_sd": fitted.residual_sd,
        "dispersion": spread and spread.dispersion,
        "dispersion_test": spread and asdict(spread.test),
        "references": dict(estimates.design.references),
        "coefficients": {
            name: dict(zip(table.columns[1:], values, strict=True)) for name, *values in table.rows
        },
        "term_tests": _by_name(term_tests(fitted, estimates.design.terms)),
        "proportional_hazards": _by_name(fitted.proportional_hazards),
        "heterogeneity": _by_name(by_site.heterogeneity if by_site else {}),
    }


def _description(description: Description) -> dict[str, Any]:
    survival, per_curve = description.survival, ("steps", "at_times")
    curves = {
        curve.group: {key: v for key, v in vars(curve).items() if key not in ("group", *per_curve)}
        for curve in (survival.curves if survival else ())
    }
    return {
        "described": _participants(description.flow),
        "by": description.by,
        "groups": {group.name: group.size for group in description.groups},
        "survival": survival
        and {"curves": curves, "left_out": survival.left_out, "grid": survival.grid},
        "log_rank": survival and survival.log_rank and asdict(survival.log_rank),
    }


def _by_name(records: Any) -> dict[str, Any]:
    return {name: asdict(record) for name, record in records.items()}
