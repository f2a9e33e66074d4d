"""The design matrix of a formula. Its columns are the same at every site, whatever rows it has."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from unskew.core.errors import listed
from unskew.data.formulas.factors import Factor
from unskew.data.formulas.formula import ParsedFormula
from unskew.data.formulas.grammar import is_condition
from unskew.data.formulas.interpreter import Interpreter
from unskew.data.formulas.levels import place_of_event, place_of_level, variable_of
from unskew.data.formulas.syntax import Column
from unskew.data.formulas.terms import Coding, codings
from unskew.data.formulas.tokens import cannot_use
from unskew.data.formulas.transforms import Constants, Polynomial, Spline
from unskew.data.variables import Frame

MOST_COLUMNS = 500
INTERCEPT = "Intercept"


class Categories(NamedTuple):
    """A categorical factor: its column (None for a condition), its levels and each row's place.

    A missing value has the place −1.
    """

    column: str | None
    levels: tuple[str, ...]
    codes: np.ndarray


class Label(NamedTuple):
    """A coefficient in a journal's table: its term in words, and its level or ""."""

    term: str
    level: str


@dataclass(frozen=True)
class Design:
    """A formula's values in some rows. What is missing or undefined, as log(0) is, is not finite.

    Attributes:
        x: A column for each coefficient.
        outcome: The left side, or zeros without one.
        offset: The sum of the offsets.
        names: The coefficients', as formulaic gives them.
        terms: The places of each term's columns, by its name.
        outcome_name: The left side as formulaic writes it, or None.
        event: What an outcome of 1 means, if the formula or the levels tell.
        references: Each categorical factor's reference level, unless no term leaves it out.
        labels: One for each coefficient.
        factors: The categorical factors.
        term_factors: The names of each term's factors.
        conditions: The rows in which each comparison anywhere in the formula is true, by its text.
            The sides of a kink and the pieces of a spline are among them.
    """

    x: np.ndarray
    outcome: np.ndarray
    offset: np.ndarray
    names: tuple[str, ...]
    terms: Mapping[str, tuple[int, ...]]
    outcome_name: str | None
    event: str | None
    references: Mapping[str, str]
    labels: tuple[Label, ...]
    factors: Mapping[str, Categories]
    term_factors: Mapping[str, tuple[str, ...]]
    conditions: Mapping[str, np.ndarray]

    def is_categorical(self, term: str) -> bool:
        """Tell whether all of a term's factors are categories, so that its columns mark cells."""
        names = self.term_factors[term]
        return bool(names) and all(name in self.factors for name in names)


def design_of(
    formula: ParsedFormula, frame: Frame, constants: Constants, *, keep_intercept: bool = True
) -> Design:
    """Evaluate a formula on a frame. One without rows gives the names, and raises the same errors.

    Args:
        formula: What to evaluate.
        frame: The rows.
        constants: The knots and centres that the formula does not write out.
        keep_intercept: False if something else stands for the intercept, as the sites' effects or
            a baseline hazard do. The terms are then coded as beside an intercept, even after `0 +`.
    """
    interpreter = Interpreter(frame, constants)
    factors = [_evaluated(factor, interpreter) for factor in formula.factors]
    coded = _coded_terms(formula, factors, keep_intercept)
    columns = {term: list(_products(coding, factors)) for term, coding in coded.items()}
    flat = [column for own in columns.values() for column in own]
    names = tuple(":".join(part.name for part in column) or INTERCEPT for column in flat)
    if len(set(names)) < len(names):
        raise cannot_use(formula.text, "two coefficients have one name. Rename a column.")
    term_names = {term: ":".join(factors[n].name for n in term) or INTERCEPT for term in coded}
    places = iter(range(len(flat)))
    reduced = {n for own in coded.values() for coding in own for n, loses in coding if loses}
    outcome, event = _outcome(formula.outcome, interpreter)
    offsets = [interpreter.numbers(offset.value) for offset in formula.offsets]
    with np.errstate(all="ignore"):
        x, offset = _matrix(flat, frame.size), sum(offsets, np.zeros(frame.size))
    return Design(
        x=x,
        outcome=outcome,
        offset=offset,
        names=names,
        terms={term_names[t]: tuple(next(places) for _ in own) for t, own in columns.items()},
        outcome_name=formula.outcome.name if formula.outcome else None,
        event=event,
        references={
            factor.name: factor.categories.levels[factor.reference]
            for number, factor in enumerate(factors)
            if factor.categories and number in reduced
        },
        labels=tuple(_label(t, column, factors) for t, own in columns.items() for column in own),
        factors={factor.name: factor.categories for factor in factors if factor.categories},
        term_factors={term_names[term]: tuple(factors[n].name for n in term) for term in coded},
        conditions=interpreter.conditions,
    )


@dataclass(frozen=True)
class _Values:
    """A factor in some rows: either `categories`, or `numbers` with a column for each field.

    Attributes:
        name: The factor's.
        words: What a table calls it.
        fields: The levels, or the numbers of a basis's columns, or "" for a single column.
        spans_intercept: Whether its columns add up to 1.
        reference: The place of the field that is then dropped.
    """

    name: str
    words: str
    fields: tuple[str, ...]
    numbers: np.ndarray | None = None
    categories: Categories | None = None
    spans_intercept: bool = False
    reference: int = 0


@dataclass(frozen=True)
class _Part:
    """One of a factor's columns."""

    factor: _Values
    place: int
    name: str


def _evaluated(factor: Factor, interpreter: Interpreter) -> _Values:
    name, value, frame = factor.name, factor.value, interpreter.frame
    words = variable_of(value, frame).name if isinstance(value, Column) else value.text
    if factor.is_category or (factor.basis is None and interpreter.category(value)):
        categories, reference = _categories(factor, interpreter)
        return _Values(name, words, categories.levels, None, categories, True, reference)
    numbers = interpreter.truth(value) if is_condition(value) else interpreter.numbers(value)
    if (basis := factor.basis) is None:
        return _Values(name, words, ("",), numbers[:, None])
    fitted = basis.constants_in(interpreter.constants, frame.size)
    fields, columns = tuple(map(str, basis.fields)), basis.columns(numbers, fitted)
    if isinstance(basis, Polynomial):
        return _Values(name, f"{words} (polynomial)", fields, columns)
    assert isinstance(basis, Spline)
    interpreter.conditions |= basis.pieces(numbers, fitted)
    return _Values(name, f"{words} (spline)", fields, columns, None, basis.spans_intercept)


def _categories(factor: Factor, interpreter: Interpreter) -> tuple[Categories, int]:
    """Evaluate a categorical factor. Return the place of its reference too."""
    value, frame = factor.value, interpreter.frame
    if isinstance(value, Column):
        variable = variable_of(value, frame)
        if len(variable.levels) < 2:
            found = f"only the level '{variable.levels[0]}'" if variable.levels else "no levels"
            raise cannot_use(factor.name, f"'{variable.name}' has {found}. Leave the term out.")
        column, levels, codes = variable.name, variable.levels, frame.codes(variable.name)
    else:
        codes = np.nan_to_num(interpreter.truth(value), nan=-1).astype(np.int64)
        column, levels = None, ("False", "True")
    name = column or value.text
    if factor.order:
        first = [place_of_level(level, name, levels, factor.name) for level in factor.order]
        order = list(dict.fromkeys([*first, *range(len(levels))]))
        levels, codes = tuple(levels[p] for p in order), np.append(np.argsort(order), -1)[codes]
    reference = 0
    if factor.reference:
        reference = place_of_level(factor.reference, name, levels, factor.name)
    return Categories(column, levels, codes), reference


def _outcome(factor: Factor | None, interpreter: Interpreter) -> tuple[np.ndarray, str | None]:
    """Evaluate the left side. Return the words for its event too."""
    if factor is None:
        return np.zeros(interpreter.frame.size), None
    if is_condition(factor.value) and not factor.is_category:
        return interpreter.truth(factor.value), factor.value.text
    if not (factor.is_category or interpreter.category(factor.value)):
        return interpreter.numbers(factor.value), None
    (column, levels, codes), reference = _categories(factor, interpreter)
    if len(levels) > 2:
        raise cannot_use(
            factor.name,
            f"an outcome may have two levels, and this has {listed(levels, 12)}. Name the event, "
            f"as in I({factor.value.text} == {levels[-1]!r}).",
        )
    event = 1 - reference if factor.reference or factor.order else place_of_event(levels)
    words = f"{column or factor.value.text} is {levels[event]}"
    return np.where(codes < 0, np.nan, codes == event), words


def _coded_terms(
    formula: ParsedFormula, factors: Sequence[_Values], keep_intercept: bool
) -> dict[tuple[int, ...], list[Coding]]:
    """Choose each term's coding, and refuse too many columns before any is made."""
    terms = formula.terms
    if formula.has_intercept or not keep_intercept:
        terms = ((), *terms)
    coded: dict[tuple[int, ...], list[Coding]] = {term: [()] for term in terms}
    if formula.terms:
        spans = tuple(factor.spans_intercept for factor in factors)
        coded = dict(zip(terms, codings(terms, spans), strict=True))
    count = sum(
        prod(len(factors[number].fields) - loses for number, loses in coding)
        for own in coded.values()
        for coding in own
    )
    if count > MOST_COLUMNS:
        raise cannot_use(
            formula.text,
            f"it has {count:,} coefficients, and a model may have {MOST_COLUMNS}. Leave out "
            "interactions, or merge levels with --recode.",
        )
    return {term: own for term, own in coded.items() if term or keep_intercept}


def _products(own: Sequence[Coding], factors: Sequence[_Values]) -> Iterator[tuple[_Part, ...]]:
    """List a term's columns. The first factor's level changes fastest."""
    for coding in own:
        parts = [_parts(factors[number], loses) for number, loses in coding]
        yield from (column[::-1] for column in product(*reversed(parts)))


def _parts(factor: _Values, loses_reference: bool) -> list[_Part]:
    if factor.fields == ("",):
        return [_Part(factor, 0, factor.name)]
    mark = "T." if loses_reference and factor.categories else ""
    return [
        _Part(factor, place, f"{factor.name}[{mark}{field}]")
        for place, field in enumerate(factor.fields)
        if not (loses_reference and place == factor.reference)
    ]


def _label(term: tuple[int, ...], column: Sequence[_Part], factors: Sequence[_Values]) -> Label:
    levels = (part.factor.fields[part.place] for part in column)
    words = " × ".join(factors[number].words for number in term)
    return Label(words or INTERCEPT, " × ".join(filter(None, levels)))


def _matrix(columns: Sequence[Sequence[_Part]], rows: int) -> np.ndarray:
    """Multiply each column's parts in place. The matrix is stored column by column."""
    x = np.empty((rows, len(columns)), order="F")
    for target, parts in zip(x.T, columns, strict=True):
        target[:] = _values(parts[0]) if parts else 1
        for part in parts[1:]:
            target *= _values(part)
    return x


def _values(part: _Part) -> np.ndarray:
    if (categories := part.factor.categories) is None:
        assert part.factor.numbers is not None
        return part.factor.numbers[:, part.place]
    indicator = np.zeros(len(categories.levels) + 1)
    indicator[[part.place, -1]] = 1, np.nan
    return indicator[categories.codes]
