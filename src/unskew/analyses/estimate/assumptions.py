"""Tests of what a model assumes: Poisson variation, and proportional hazards."""

import math
from collections.abc import Mapping
from dataclasses import replace

from unskew.analyses.estimate.results import Fitted, Overdispersion, Test
from unskew.core.errors import listed
from unskew.core.notes import Note, NoteKind
from unskew.learners.glm.schoenfeld import SchoenfeldSums, chi_square
from unskew.learners.glm.sums import GlmSums
from unskew.queries.estimate.model import Model

LEVEL = 0.05
HARMLESS_DISPERSION = 1.05  # at which a 95% interval still covers 94.4%
GLOBAL = "GLOBAL"
HAZARDS = "proportional hazards"  # the topic of the note on them


def with_overdispersion(fitted: Fitted, model: Model, pearson: float, freedom: float) -> Fitted:
    """Add Pearson's test to a fit to counts, and a warning if its errors ignore what that finds."""
    if freedom < 1:
        return fitted
    dispersion, test = pearson / freedom, _test(pearson, freedom)
    fitted = replace(fitted, overdispersion=Overdispersion(dispersion, test))
    if fitted.clusters:
        return fitted
    if model.family == "quasipoisson":
        text = "Standard errors were scaled by the dispersion, estimated from Pearson's χ²."
        return replace(fitted, methods=(*fitted.methods, text))
    if test.p >= LEVEL or dispersion <= HARMLESS_DISPERSION:
        return fitted
    text = (
        f"The counts are overdispersed: they vary {dispersion:,.2f} times as much as a Poisson model "
        f"allows. Its intervals are too narrow by a factor of {math.sqrt(dispersion):,.2f}, and its "
        "p-values too small. Do not report them: give --family quasipoisson."
    )
    return replace(fitted, notes=(Note(text, NoteKind.DOUBT, "overdispersion"), *fitted.notes))


def with_hazards_tested(
    fitted: Fitted, model: Model, sums: GlmSums, timed: SchoenfeldSums
) -> Fitted:
    """Add the tests of proportional hazards to a Cox fit, and a note on the terms that fail."""
    tests = {}
    for term, places in {**model.outline().terms, GLOBAL: range(len(fitted.beta))}.items():
        if len(places) and (statistic := chi_square(sums, timed, places)) is not None:
            tests[term] = _test(statistic, len(places))
    if not tests:
        return fitted
    methods = (
        "Proportional hazards were tested against log time by the score test of Grambsch and "
        f"Therneau (1994){(', which treats the rows as independent' if fitted.clusters else '')}."
    )
    notes, methods_so_far = (*fitted.notes, *hazards_notes(tests)), (*fitted.methods, methods)
    return replace(fitted, proportional_hazards=tests, methods=methods_so_far, notes=notes)


def hazards_notes(tests: Mapping[str, Test]) -> list[Note]:
    """Return a note on the terms whose hazards are not proportional, or none."""
    failed = [f"'{term}'" for term, test in tests.items() if test.p < LEVEL and term != GLOBAL]
    text = (
        f"The hazards are not proportional for {listed(failed)} (p < {LEVEL}): the effect changes "
        "with time. Report such a hazard ratio as an average over the follow-up."
    )
    return [Note(text, NoteKind.DOUBT, HAZARDS)] if failed else []


def _test(statistic: float, freedom: float) -> Test:
    from scipy.special import chdtrc  # slow to import

    return Test(statistic, freedom, float(chdtrc(freedom, statistic)))
