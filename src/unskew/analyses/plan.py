"""Carrying out a plan that describes, estimates or does both, wherever its sites are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from unskew.analyses.consortium import Consortium
from unskew.analyses.describe.describe import describe_sites
from unskew.analyses.describe.results import Description
from unskew.analyses.estimate.estimate import Regression, estimate_at_sites
from unskew.analyses.estimate.results import Estimates
from unskew.analyses.variables import (
    Variables,
    Wanted,
    leaves_levels_open,
    listed_variables,
    surveyed_variables,
    variables_in,
)
from unskew.core.errors import InputError
from unskew.core.notes import Note, NoteKind
from unskew.data.formulas.conditions import columns_in, holds, levels_left
from unskew.data.formulas.formula import parse_formula
from unskew.data.read_options import Unlabelled
from unskew.data.schema.codebook import Codebook
from unskew.data.variables import Frame, Variable
from unskew.options.analyses import AnalysisConfig
from unskew.queries.selection import Selection


@dataclass(frozen=True)
class Findings:
    """What a plan found. `notes` are on its columns."""

    description: Description | None
    estimates: Estimates | None
    notes: Sequence[str]


def columns_wanted(config: AnalysisConfig) -> Wanted:
    """List the columns that a plan names. This raises any error in its formula or its conditions."""
    survival = {config.time: "--time", config.event: "--event"} if config.time else {}
    columns = {name or "": option for name, option in survival.items()}
    outcomes, as_categories = list(columns), []
    columns |= dict.fromkeys(columns_in(config.where or ""), "--where")
    if config.by is not None and config.by != config.site:
        columns[config.by] = "--by"
        as_categories.append(config.by)
    if config.formula is not None:
        formula = parse_formula(config.formula)
        _check_outcome(config, formula.has_outcome)
        columns |= dict.fromkeys(formula.columns, "--formula")
        outcomes += formula.outcome_columns
        as_categories += formula.as_categories
    return Wanted(columns, config.describe, as_categories, outcomes)


def _check_outcome(config: AnalysisConfig, has_outcome: bool) -> None:
    if not has_outcome and config.time is None:
        raise InputError(
            'The formula has no outcome. Name it before ~, as in "died ~ age + sex", or give --time '
            "and --event for a Cox model."
        )
    if has_outcome and config.time is not None and not config.describe:
        raise InputError(
            "--time and --event make a Cox model, whose formula has no left side. Drop the part "
            "before ~, or those two options."
        )


def reading_of(config: AnalysisConfig, wanted: Wanted, codebook: Codebook | None) -> Unlabelled:
    """Say how the sites read their files. Columns that the plan does not use cannot stop it."""
    needed = list(wanted.columns)
    if wanted.everything:
        needed = [*codebook.columns, *filter(None, [config.label]), *needed] if codebook else []
    values = config.model_dump() | {"needed": needed, "label_above": None}
    if "min_category" not in config.model_fields_set:
        values["min_category"] = min(config.min_category, max(config.min_cell, 1))
    if codebook is not None:
        values |= {key: values[key] or getattr(codebook, key) for key in ("decimal", "dates")}
    return Unlabelled.of(values)


def check_against(codebook: Codebook, config: AnalysisConfig, reading: Unlabelled) -> None:
    """Raise any mistake in a plan that its codebook shows, without asking a site."""
    wanted = columns_wanted(config)
    variables = Variables(tuple(listed_variables(codebook, wanted, reading).values()))
    if not leaves_levels_open(codebook, wanted):
        selection = _selection(config, variables)
        if config.formula is not None:
            _regression(config, variables, selection)


def _selection(config: AnalysisConfig, variables: Variables) -> Selection:
    time, event = (name and variables.name_of(name) for name in (config.time, config.event))
    if config.where:
        holds(config.where, Frame.empty(variables.all))  # which raises any error in it
    return Selection(variables.all, config.where or "", time=time, event=event)


def carry_out(
    config: AnalysisConfig, consortium: Consortium, reading: Unlabelled, codebook: Codebook | None
) -> Findings:
    """Agree on the variables, and then describe and estimate as the plan asks."""
    if config.by_site and consortium.rules.keeps_results:
        raise InputError(
            "--by-site needs each site's own estimates, and these sites keep their results. Drop "
            "it: --site-effect random shows how much their baselines differ, from sums alone."
        )
    wanted = columns_wanted(config)
    if codebook is None:
        variables = surveyed_variables(consortium, wanted, reading)
    else:
        variables = variables_in(codebook, consortium, wanted, reading)
    selection = _selection(config, variables)
    regression = None if config.formula is None else _regression(config, variables, selection)
    description, estimates = consortium.side_by_side(
        lambda sites: (
            _description(config, sites, variables, selection) if config.describe else None
        ),
        lambda sites: estimate_at_sites(sites, regression) if regression else None,
    )
    if description and estimates and _are_close(description, estimates, consortium.rules.min_cell):
        estimates = replace(estimates, events=None)
    notes = [*variables.notes]
    if selection.where and not consortium.is_simulated and _lacks_a_site(description, estimates):
        text = (
            "A site also keeps its own figures if --where leaves out only a few of its people. It "
            "can give them once it has removed those rows from its file."
        )
        notes.append(Note(text, NoteKind.LEFT_OUT))
    return Findings(description, estimates, notes)


def _are_close(description: Description, estimates: Estimates, min_cell: int) -> bool:
    """Tell whether a few people are only described. The events of both would give their outcomes."""
    return 0 < description.flow.people - estimates.flow.people < min_cell


def _lacks_a_site(description: Description | None, estimates: Estimates | None) -> bool:
    """Tell whether some site's whole column of Table 1, or all of its estimates, are blank."""
    if description and not description.by and any(g.size is None for g in description.groups):
        return True
    if estimates is None or estimates.by_site is None:
        return False
    return bool(set(estimates.sites) - {own.site for own in estimates.by_site.estimates})


def _description(
    config: AnalysisConfig, consortium: Consortium, variables: Variables, selection: Selection
) -> Description:
    by = None if config.by in (None, config.site) else variables.name_of(config.by or "")
    set_apart = {by, selection.time, selection.event, *variables.outcomes_only}
    columns = [variable.name for variable in variables.all if variable.name not in set_apart]
    description = describe_sites(consortium, selection, columns, by, config.times)
    ruled_out = {
        (variable.name, level)
        for variable in variables.all
        for level in set(variable.levels) - set(levels_left(selection.where, variable))
    }
    empty = {g.name for g in description.groups if g.size == 0 and (by, g.name) in ruled_out}
    return replace(
        description,
        groups=[group for group in description.groups if group.name not in empty],
        rows=[
            row
            for row in description.rows
            if (row.column, row.level) not in ruled_out and row.group not in empty
        ],
    )


def _regression(config: AnalysisConfig, variables: Variables, selection: Selection) -> Regression:
    formula = parse_formula(config.formula or "")
    if formula.has_outcome:
        selection = replace(selection, time=None, event=None)
    outcomes = [*formula.outcome_columns, *filter(None, [selection.time, selection.event])]
    in_model = [*outcomes, *formula.columns]
    complete = dict.fromkeys(map(variables.name_of, outcomes if config.impute else in_model))
    used = variables.only([*in_model, *columns_in(selection.where)])
    regression = Regression.checked(
        replace(selection, variables=used, complete=tuple(complete)),
        config.formula or "",
        family=config.family if formula.has_outcome else "cox",
        site_effect=config.site_effect,
        by_site=config.by_site,
        imputations=config.impute or 0,
        seed=config.seed,
    )
    narrowed = tuple(_narrowed(variables.only(formula.columns), selection.where, config.formula))
    return replace(regression, model=replace(regression.model, merged=narrowed))


def _narrowed(variables: Sequence[Variable], where: str, formula: str | None) -> Iterator[Variable]:
    """Give the variables of which `where` rules out some levels, without those levels.

    Where the formula quotes one, or nothing would be left to compare, the counts give the error.
    """
    for variable in variables:
        left = levels_left(where, variable)
        lost = set(variable.levels) - set(left)
        is_quoted = any(f"{q}{level}{q}" in (formula or "") for level in lost for q in "'\"")
        if lost and len(left) > 1 and not is_quoted:
            yield replace(
                variable, levels=left, other=None if variable.other in lost else variable.other
            )
