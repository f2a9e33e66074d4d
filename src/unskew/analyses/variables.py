"""Agreeing on what each column of an analysis is: from a codebook, or by asking the sites."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.core.errors import InputError, listed, quoted
from unskew.core.notes import Note, NoteKind
from unskew.data import limits
from unskew.data.checks.column_sets import lacking_columns
from unskew.data.names import (
    check_named,
    header_key,
    is_number,
    matching,
    merge_spellings,
    no_column,
    number_text,
    usual_order,
    value_key,
)
from unskew.data.read_options import Unlabelled
from unskew.data.schema.codebook import Codebook, ColumnEntry
from unskew.data.schema.schema import Feature, Schema
from unskew.data.table import TRUTHS
from unskew.data.variables import OTHER, Variable
from unskew.queries.base import Answers
from unskew.queries.other_levels import OtherValues
from unskew.queries.schema.agree import summary_query
from unskew.queries.schema.census import Census, ColumnCensus
from unskew.queries.schema.description import TableSurvey
from unskew.queries.schema.features import scales_of
from unskew.queries.schema.outline import LAYOUT, Outline
from unskew.queries.schema.summary import CATEGORY_NAMES, IDENTIFIERS, MOMENTS, Summary

MOST_WHOLE_LEVELS = 20


@dataclass(frozen=True)
class Wanted:
    """The columns that the user's options name, as they are written there.

    Attributes:
        columns: Each name, with the option that has it.
        everything: Whether all the other columns are wanted too, as for Table 1.
        as_categories: Those that need levels even if they hold numbers.
        outcomes: Those that a codebook need not list, since one for training has only inputs.
    """

    columns: Mapping[str, str]
    everything: bool = False
    as_categories: Sequence[str] = ()
    outcomes: Sequence[str] = ()


@dataclass(frozen=True)
class Variables:
    """The agreed variables, and what the user should know about them.

    `outcomes_only` names those that the codebook lacks, and that Table 1 therefore leaves out.
    """

    all: tuple[Variable, ...]
    notes: Sequence[str] = ()
    outcomes_only: Collection[str] = ()

    def name_of(self, written: str) -> str:
        """Return the name of the variable that an option means by `written`."""
        return matching(written, [variable.name for variable in self.all])[0]

    def only(self, written: Sequence[str]) -> tuple[Variable, ...]:
        names = set(map(self.name_of, written))
        return tuple(variable for variable in self.all if variable.name in names)


class _Levels(NamedTuple):
    names: tuple[str, ...]
    has_others: bool


def variables_in(
    codebook: Codebook, consortium: Consortium, wanted: Wanted, reading: Unlabelled
) -> Variables:
    """Take the variables from a codebook. The sites are asked only for levels that it leaves open."""
    variables = listed_variables(codebook, wanted, reading)
    with_levels = _found(wanted.as_categories, list(variables))
    if unsettled := [
        name for name in variables if name in with_levels and not variables[name].levels
    ]:
        query = Summary(categories=tuple(unsettled), min_category=reading.min_category)
        levels = _levels(query, (consortium.pooled or consortium).ask(query))
        variables |= {name: _with_levels(variables[name], *levels[name]) for name in unsettled}
        variables |= _without_empty_other(consortium, map(variables.__getitem__, unsettled))
    unlisted = variables.keys() - codebook.columns.keys() - {reading.label}
    return Variables(tuple(variables.values()), outcomes_only=unlisted)


def listed_variables(
    codebook: Codebook, wanted: Wanted, reading: Unlabelled
) -> dict[str, Variable]:
    """Return the variables that an analysis uses, by name, as far as its codebook settles them."""
    entries = codebook.columns
    variables: dict[str, Variable] = {}
    has_named_classes = not all(map(is_number, codebook.classes))
    for name in filter(None, [reading.label if wanted.everything else None, *wanted.outcomes]):
        if matching(name, [*entries, *variables]):
            continue
        is_label = name not in (reading.time, reading.event) and reading.label in (None, name)
        if has_named_classes and is_label:
            variables[name] = Variable(name, "category", codebook.classes)
        else:
            variables[name] = Variable(name, "number")
    names = [*entries, *variables]
    _check_not_numbered(wanted, names)
    for written, option in wanted.columns.items():
        if not matching(written, names):
            _check_not_site(written, option, reading)
            fix = f"Correct {option}, or add the column to the --schema file."
            if option == "--where":
                fix += " A level goes in 'quotes'."
            raise no_column(written, names, "The codebook", fix)
    named = _found(wanted.columns, names)
    used = set(names) - _found(reading.drop, names) if wanted.everything else set()
    with_levels = _found(wanted.as_categories, names)
    listed_ones = {n: _variable(n, entry, n in with_levels) for n, entry in entries.items()}
    return {n: v for n, v in (listed_ones | variables).items() if n in used | named}


def leaves_levels_open(codebook: Codebook, wanted: Wanted) -> bool:
    """Tell whether a column needs levels that the codebook may not give."""
    entries = codebook.columns.items()
    settled = [name for name, entry in entries if _variable(name, entry, needs_levels=True).levels]
    return any(not matching(name, settled) for name in wanted.as_categories)


def _variable(name: str, entry: ColumnEntry, needs_levels: bool) -> Variable:
    if entry.categories:
        return _with_levels(Variable(name, "category"), entry.categories, entry.other)
    variable = Variable(name, entry.kind, centre=entry.centre, spread=entry.spread)
    low, high = entry.low, entry.high
    if not needs_levels or low is None or high is None:
        return variable
    if low % 1 or high % 1 or high - low >= MOST_WHOLE_LEVELS:
        return variable
    return replace(variable, levels=tuple(map(number_text, np.arange(low, high + 1).tolist())))


def surveyed_variables(consortium: Consortium, wanted: Wanted, reading: Unlabelled) -> Variables:
    """Ask the sites which columns they have, of which kinds and with which levels."""
    layouts = consortium.ask(Outline()).by_site(LAYOUT)
    if odd := [site for site, layout in layouts.items() if layout.form != "table"]:
        raise InputError(
            f"The data of {listed(odd)} is no table, which describe and estimate need."
        )
    places = {f"Site {site}": layout for site, layout in sorted(layouts.items())}
    check_named(reading, {place: (*at.headers, *at.other_headers) for place, at in places.items()})
    names = usual_order([layout.columns for layout in places.values()])
    _check_known(wanted, names, usual_order([at.headers for at in places.values()]), reading)
    if wanted.everything:  # which raises an error if a site seems to have one under another name
        columns = {place: layout.columns for place, layout in places.items()}
        lacking_columns(columns, {f"Site {site}": site for site in layouts})
    census = Census((), tuple(names))
    counts = consortium.ask(census)
    censuses = census.by_column(counts)
    if consortium.pooled and (gapped := tuple(name for name in names if censuses[name].blanks)):
        again = Census((), gapped)  # each site counts a few values among blanks as blank too
        censuses |= again.by_column(consortium.pooled.ask(again))
    _check_filled(wanted, censuses)
    by_kind = summary_query(censuses, layouts, reading)
    answers = {name for name in by_kind.numbers if _holds_only_answers(censuses[name])}
    with_levels = answers | _found(wanted.as_categories, by_kind.numbers)
    query = replace(
        by_kind,
        numbers=tuple(name for name in by_kind.numbers if name not in with_levels),
        categories=(*by_kind.categories, *(n for n in by_kind.numbers if n in with_levels)),
    )
    summaries, rows = consortium.ask(query), sum(layout.rows for layout in layouts.values())
    variables, identifiers = _numbers(query, summaries, censuses, rows)
    for name, found in _categories(consortium, query, summaries, rows).items():
        if found is None:
            identifiers.append(name)
        elif name in answers:
            variable = Variable(name, "category")
            variables[name] = _with_levels(variable, _no_and_yes(found.names), found.has_others)
        elif found.names:
            variable = Variable(name, "number" if name in with_levels else "category")
            variables[name] = _with_levels(variable, *found)
    notes = [
        _left_out(name, name in identifiers, wanted) for name in names if name not in variables
    ]
    features = tuple(Feature(name, variable.kind) for name, variable in variables.items())
    schema = Schema("table", (), (), features=features)
    survey = TableSurvey(
        schema, rows, {}, counts, censuses, query, summaries, consortium.is_simulated
    )
    variables |= _without_empty_other(consortium, variables.values())
    in_order = tuple(variables[name] for name in names if name in variables)
    return Variables(in_order, [*notes, *survey.warnings_on_sites()])


def _check_known(
    wanted: Wanted, names: Sequence[str], headers: Sequence[str], reading: Unlabelled
) -> None:
    _check_not_numbered(wanted, headers)
    for written, option in wanted.columns.items():
        if matching(written, names):
            continue
        fix = f"Correct {option}. A name with spaces or signs goes in `backticks`."
        if option == "--where":
            fix += " A level goes in 'quotes'."
        _check_not_site(written, option, reading)
        if matching(written, headers):
            raise InputError(
                f"{option} names '{written}', which --drop or --group has taken. Change one of them."
            )
        raise no_column(written, headers, "The data", fix)
    if not names:
        raise InputError("The data has no column left to describe. Check --drop and --separator.")


def _check_not_numbered(wanted: Wanted, names: Sequence[str]) -> None:
    """Refuse a column's number, which differs between a file, a codebook and the columns in use."""
    for written, option in wanted.columns.items():
        if written.isdecimal() and written not in names and matching(written, names):
            raise InputError(
                f"In describe and estimate, {option} takes a column's name and not its number. "
                f"Replace {written} by one of: {listed(names, 12)}."
            )


def _check_not_site(written: str, option: str, reading: Unlabelled) -> None:
    if reading.site and header_key(written) == header_key(reading.site):
        fix = "Leave it out, and use --site-effect and --by-site."
        if option == "--where":
            fix = "To leave a site out, remove its rows or its file. `serve` has --sites."
        raise InputError(f"{option} names '{written}', which is the site's column. {fix}")


def _check_filled(wanted: Wanted, censuses: Mapping[str, ColumnCensus]) -> None:
    """Refuse a formula with an empty column, which not even imputation could fill."""
    in_formula = [name for name, option in wanted.columns.items() if option == "--formula"]
    for name in sorted(_found(in_formula, list(censuses))):
        if not (censuses[name].numbers or censuses[name].truths or censuses[name].words):
            raise InputError(
                f"Column '{name}' has no values, or too few at every site. Leave it out of --formula."
            )


def _numbers(
    query: Summary, summaries: Answers, censuses: Mapping[str, ColumnCensus], rows: int
) -> tuple[dict[str, Variable], list[str]]:
    """Return the numeric variables, and the names of those that look like identifiers instead."""
    if not query.numbers:
        return {}, []
    variables, identifiers = {}, []
    flags, counts = summaries.total(IDENTIFIERS)[0], summaries.total(MOMENTS).count
    for place, (centre, spread) in enumerate(np.transpose(scales_of(summaries)).tolist()):
        name = query.numbers[place]
        variable = Variable(name, "date" if censuses[name].dated else "number")
        if 2 * flags[place] > rows:
            identifiers.append(name)
        elif counts[place] and np.isfinite([centre, spread]).all():
            variables[name] = replace(variable, centre=centre, spread=spread)
        else:
            variables[name] = variable
    return variables, identifiers


def _categories(
    consortium: Consortium, query: Summary, summaries: Answers, rows: int
) -> dict[str, _Levels | None]:
    """Return each categorical column's levels, or None if it looks like an identifier."""
    if not query.categories:
        return {}
    if consortium.pooled:  # a level that is rare at every site may be common over them all
        summaries = consortium.pooled.ask(replace(query, numbers=()))
    flags = summaries.total(IDENTIFIERS)[0][-len(query.categories) :]
    pairs = zip(_levels(query, summaries).items(), flags, strict=True)
    return {name: None if 2 * flag > rows else levels for (name, levels), flag in pairs}


def _levels(query: Summary, answers: Answers) -> dict[str, _Levels]:
    """Return by column the values that some site named, and whether there may be others."""
    levels = {}
    for place, name in enumerate(query.categories):
        told = [columns[place] for columns in answers.by_site(CATEGORY_NAMES).values()]
        shared = merge_spellings(dict.fromkeys(names, 1) for names, _ in told)
        fix = f"Leave it out with --drop {quoted(name)}."
        limits.check(len(shared), limits.CATEGORIES, f"Column '{name}' has {{}} categories", fix)
        levels[name] = _Levels(tuple(shared), any(has_rare for _, has_rare in told))
    return levels


def _with_levels(variable: Variable, levels: tuple[str, ...], has_others: bool) -> Variable:
    if not has_others:
        return replace(variable, levels=levels)
    return replace(
        variable, levels=(*(level for level in levels if level != OTHER), OTHER), other=OTHER
    )


def _without_empty_other(
    consortium: Consortium, variables: Iterable[Variable]
) -> dict[str, Variable]:
    """Return those whose level for other values is needless, without it. That takes one exchange.

    A value that is rare at one site has mostly been named by another.
    """
    if not (doubtful := tuple(variable for variable in variables if variable.other)):
        return {}
    pairs = zip(doubtful, consortium.ask(OtherValues(doubtful)), strict=True)
    return {v.name: replace(v, levels=v.levels[:-1], other=None) for v, sites in pairs if not sites}


def _holds_only_answers(census: ColumnCensus) -> bool:
    return census.truths > 0 and not (census.numbers or census.words)


def _no_and_yes(named: Sequence[str]) -> tuple[str, str]:
    """Spell the two answers as the data does, if enough people gave them."""
    spellings = {TRUTHS.get(value_key(name)): name for name in reversed(named)}
    return spellings.get(0, "no"), spellings.get(1, "yes")


def _left_out(name: str, is_identifier: bool, wanted: Wanted) -> Note:
    """Say why a column cannot be used. If an option names it, that is an error."""
    cause, fix = "has no value that enough people share", "list its categories in a --schema file"
    if is_identifier:
        cause = "looks like an identifier or free text"
        fix = f"list it in a --schema file, or give --categorical {quoted(name)} where it is read"
    for written, option in wanted.columns.items():
        if matching(written, [name]) and not written.isdecimal():
            raise InputError(f"{option} names '{name}', which {cause}. Leave it out, or {fix}.")
    return Note(f"Column '{name}' {cause}: left out. To use it, {fix}.", NoteKind.LEFT_OUT)


def _found(written: Sequence[str] | Mapping[str, str], names: Sequence[str]) -> set[str]:
    return {name for text in written for name in matching(text, names)}
