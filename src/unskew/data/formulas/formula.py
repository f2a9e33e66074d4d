"""Reading a model's formula. The text may come from another party, so none of it is ever run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from unskew.data.formulas.factors import Factor, parse_factor
from unskew.data.formulas.grammar import check_outcome, is_condition
from unskew.data.formulas.syntax import Column, columns_of
from unskew.data.formulas.terms import MOST_TERMS, Term, expanded
from unskew.data.formulas.tokens import CLOSING, Token, cannot_use, closing_place, tokens_of
from unskew.data.formulas.transforms import Transform

_OPERATORS = ("+", "-", "*", "/", ":", "**", "^", "in", "(", ")")


@dataclass(frozen=True)
class ParsedFormula:
    """A checked formula.

    Attributes:
        text: As it was written.
        outcome: The left side, which a Cox model lacks.
        factors: Those that the terms use.
        terms: The places of each term's factors, in order, without the intercept and the offsets.
        offsets: What offset() adds to the linear predictor.
        has_intercept: Whether it lacks `0 +` and `- 1`.
    """

    text: str
    outcome: Factor | None
    factors: tuple[Factor, ...]
    terms: tuple[Term, ...]
    offsets: tuple[Factor, ...]
    has_intercept: bool

    @property
    def has_outcome(self) -> bool:
        return self.outcome is not None

    @property
    def columns(self) -> tuple[str, ...]:
        """All the columns that it uses, as they are written."""
        return _columns(self._everything)

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        return _columns([self.outcome] if self.outcome else [])

    @property
    def as_categories(self) -> tuple[str, ...]:
        """The columns in C(), which need levels even if they hold numbers."""
        marked = [f for f in self._everything if f.is_category and isinstance(f.value, Column)]
        return _columns(marked)

    @property
    def transforms(self) -> tuple[Transform, ...]:
        """Its scalings, polynomials and splines."""
        by_text = {t.text: t for factor in self._everything for t in factor.transforms}
        return tuple(by_text.values())

    @property
    def needs_constants(self) -> bool:
        """Whether a knot or a centre has to come from the pooled rows."""
        return not all(transform.is_written_out for transform in self.transforms)

    @property
    def _everything(self) -> list[Factor]:
        return [*([self.outcome] if self.outcome else []), *self.factors, *self.offsets]


@lru_cache(maxsize=64)
def parse_formula(text: str) -> ParsedFormula:
    """Read a formula, and raise every error that can be told without knowing the columns."""
    left, right = _sides(text)
    outcome = _outcome(text, left) if left else None
    if not right:
        raise cannot_use(text, "it has no terms. Write, for example, died ~ age + sex.")
    skeleton, factors = _skeleton(text, right)
    terms = expanded(skeleton, text)
    for number in sorted(set(range(len(factors))).difference(*terms)):
        if skeleton.split().count(f"x{number}") == 1:
            fix = "Correct its name, put a difference in I(), or a name with a hyphen in backticks."
            raise cannot_use(text, f"it removes {factors[number].name}, which it never adds. {fix}")
    offsets = [term for term in terms if any(factors[number].is_offset for number in term)]
    if any(len(term) > 1 for term in offsets):
        raise cannot_use(text, "an offset cannot be part of an interaction. Add it with +.")
    kept = [term for term in terms if term and term not in offsets]
    used = list(dict.fromkeys(number for term in kept for number in term))
    return ParsedFormula(
        text,
        outcome,
        factors=tuple(factors[number] for number in used),
        terms=tuple(tuple(map(used.index, term)) for term in kept),
        offsets=tuple(factors[number] for (number,) in offsets),
        has_intercept=() in terms,
    )


def _columns(factors: Sequence[Factor]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for factor in factors for name in columns_of(factor.value)))


def _sides(text: str) -> tuple[list[Token], list[Token]]:
    tokens = tokens_of(text)
    tildes = [place for place in _outermost(tokens) if tokens[place].sign == "~"]
    if len(tildes) > 1:
        raise cannot_use(text, "it has more than one ~. Write the outcome, ~ and then the terms.")
    return (tokens[: tildes[0]], tokens[tildes[0] + 1 :]) if tildes else ([], tokens)


def _outermost(tokens: Sequence[Token]) -> list[int]:
    """List the places of the tokens that are in no brackets."""
    places, place = [], 0
    while place < len(tokens):
        places.append(place)
        place = (closing_place(tokens, place) if tokens[place].sign in CLOSING else place) + 1
    return places


def _outcome(text: str, tokens: Sequence[Token]) -> Factor:
    written = text[tokens[0].start : tokens[-1].end]
    if any(tokens[place].sign == "+" for place in _outermost(tokens)):
        raise cannot_use(written, "a model has one outcome. Fit each in turn, or put a sum in I().")
    outcome = parse_factor(written)
    if outcome.basis or outcome.is_offset:
        raise cannot_use(written, "it cannot be an outcome. Move it to the right of the ~.")
    if not is_condition(outcome.value):
        check_outcome(outcome.value)
    return outcome


def _skeleton(text: str, tokens: Sequence[Token]) -> tuple[str, list[Factor]]:
    """Replace each factor of the right side by x and its number. Return the factors too."""
    factors: dict[str, Factor] = {}
    words, place = [], 0
    while place < len(tokens):
        token, last = tokens[place], _end_of_factor(tokens, place)
        if last is None:
            words.append(_operator(text, token))
        else:
            factor = parse_factor(text[token.start : tokens[last].end])
            factors.setdefault(factor.name, factor)
            words.append(f"x{list(factors).index(factor.name)}")
        place = (place if last is None else last) + 1
        if len(words) > 2 * MOST_TERMS:
            raise cannot_use(text, f"a model may have {MOST_TERMS} terms. Leave some out.")
    return " ".join(words), list(factors.values())


def _end_of_factor(tokens: Sequence[Token], place: int) -> int | None:
    """Find the last token of the factor that starts at `place`, if one does."""
    token = tokens[place]
    if token.sign == "{":
        return closing_place(tokens, place)
    if token.kind not in ("name", "backticks") or (token.kind, token.value) == ("name", "."):
        return None
    is_called = token.kind == "name" and [t.sign for t in tokens[place + 1 : place + 2]] == ["("]
    return closing_place(tokens, place + 1) if is_called else place


def _operator(text: str, token: Token) -> str:
    if token.sign in _OPERATORS or (token.kind == "number" and token.value.isdigit()):
        return "%in%" if token.sign == "in" else token.value
    written = text[token.start : token.end]
    if token.sign in ("|", "||"):
        fix = "For a random intercept of each site, leave out (1 | site) and give --site-effect "
        fix += "random. For other clusters, give --group."
    elif written == ".":
        fix = "Write out the columns, joined by +."
    elif token.kind == "text":
        fix = "Put a column's name in backticks, not in quotes."
    else:
        fix = "Write the outcome, ~ and the terms joined by +. Put arithmetic or a condition in "
        fix += "I(), as in died ~ sex + I(age > 70)."
    raise cannot_use(text, f"{written} cannot stand among the terms. {fix}")
