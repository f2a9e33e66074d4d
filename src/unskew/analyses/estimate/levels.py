"""Merging the levels of a category that too few people have for a coefficient of their own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unskew.analyses.estimate.checks import OFFSET, OUTCOME
from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.data.formulas.formula import parse_formula
from unskew.data.variables import OTHER, Frame, Variable
from unskew.queries.estimate.census import TermCensus
from unskew.queries.estimate.imputation_scales import columns_used
from unskew.queries.estimate.model import Model


def without_rare_levels(
    model: Model, people: Mapping[str, np.ndarray], min_cell: int
) -> tuple[Model, list[str]]:
    """Return the model less its rare and empty levels, and a note on each column that lost some.

    `people` has the counts by factor and level. The people of a rare level join the level for other
    values if that is common, and otherwise the reference.
    """
    design, enough = model.outline(), max(min_cell, 1)
    variables = {
        variable.name: variable for variable in (*model.selection.variables, *model.merged)
    }
    merged: dict[str, Variable] = {}
    notes: list[str] = []
    for text, factor in design.factors.items():
        rare = [level for level, n in zip(factor.levels, people[text], strict=True) if n < enough]
        if not rare or factor.column is None or factor.column in merged:
            continue
        few = f"Fewer than {enough} people have" if enough > 1 else "Nobody has"
        common = [level for level in factor.levels if level not in rare]
        if len(common) < 2:
            raise InputError(
                f"{few} any value of {text} but {listed(common) or 'none'}, so there is nothing to "
                "compare. Leave the term out, or widen any --where."
            )
        if text != factor.column and any(f"{q}{n}{q}" in text for n in rare for q in "'\""):
            raise InputError(f"{few} a level that {text} names: {listed(rare)}. Choose another.")
        variable, reference = variables[factor.column], design.references.get(text)
        into = next(level for level in (variable.other, reference, common[0]) if level in common)
        kept = tuple(level for level in variable.levels if level not in rare)
        merged[variable.name] = replace(variable, levels=kept, other=into)
        named = ["any rarer value" if level == OTHER else f"'{level}'" for level in rare]
        text = f"{few} {listed(named, 12)} in '{variable.name}', so there is no estimate for that."
        if enough > 1:
            text += f" Any who do are analysed with '{into}'. To choose, give --recode."
        notes.append(Note(text, NoteKind.LEFT_OUT, f"rare levels of {variable.name}"))
    return replace(model, merged=(*model.merged, *merged.values())), notes


def census_after_merging(before: Model, after: Model, census: TermCensus) -> TermCensus | None:
    """Work out the census of the model that has lost rare levels, or None if the sites must count.

    People who join the reference of a main effect change no other column, so the counts for those
    still hold. Only `people.levels` is left as it was.
    """
    design, frame = after.outline(), Frame.empty(after.selection.variables)
    formula = parse_formula(after.formula)
    factors = [*formula.factors, *formula.offsets, *filter(None, [formula.outcome])]
    for variable in after.merged[len(before.merged) :]:
        users = [f.name for f in factors if variable.name in columns_used(f.value, frame)]
        terms = [own for own in design.term_factors.values() if users[0] in own]
        if terms != [tuple(users)] or len(users) > 1:
            return None
        if design.references.get(users[0]) != variable.other:
            return None
    names = before.outline().names
    if not set(design.names) <= set(names):
        return None
    kept = [names.index(name) for name in design.names]
    with_outcome, pairs, people = [*kept, OUTCOME, OFFSET], np.ix_(kept, kept), census.people
    return replace(
        census,
        people=replace(
            people,
            columns=people.columns[with_outcome],
            unequal=people.unequal[pairs],
            equal=people.equal[pairs],
        ),
        often_not_finite=census.often_not_finite[with_outcome],
        middles=census.middles[kept],
    )
