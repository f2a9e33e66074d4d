"""What each coefficient stands for, and whether it can be read by itself."""

from dataclasses import dataclass

from unskew.analyses.estimate.results import Estimates
from unskew.data.formulas.formula import parse_formula


@dataclass(frozen=True)
class Effect:
    """One coefficient.

    Attributes:
        name: As formulaic gives it.
        title: In words, such as "sex: M vs F".
        is_readable: Whether it is a contrast by itself. An intercept or a spline's part is not.
    """

    name: str
    title: str
    is_readable: bool


def curved_terms(estimates: Estimates) -> set[str]:
    """Name the terms with a spline or a polynomial."""
    bases = {f.name for f in parse_formula(estimates.model.formula).factors if f.basis is not None}
    return {term for term, own in estimates.design.term_factors.items() if bases & set(own)}


def reference_of(estimates: Estimates, term: str) -> str | None:
    """Return the level with which the others are compared, if the term is one such factor."""
    design = estimates.design
    is_reduced = term in design.factors and len(design.terms[term]) < len(
        design.factors[term].levels
    )
    return design.references.get(term) if is_reduced else None


def effects_of(estimates: Estimates) -> list[Effect]:
    design, curved, effects = estimates.design, curved_terms(estimates), []
    for term, places in design.terms.items():
        reference = reference_of(estimates, term)
        is_readable = bool(design.term_factors[term]) and term not in curved
        for place in places:
            words, level = design.labels[place]
            title = (
                words + (f": {level}" if level else "") + (f" vs {reference}" if reference else "")
            )
            effects.append(Effect(design.names[place], title, is_readable))
    return effects
