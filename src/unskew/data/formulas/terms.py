"""Expanding a formula's operators into terms, and choosing each term's coding, with formulaic.

formulaic would run the text of a factor as Python. So it is only ever given the factors' numbers,
as in `x0 * x1 + x2`.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from unskew.core.errors import InputError
from unskew.data.formulas.tokens import cannot_use

MOST_TERMS = 250
MOST_PRODUCTS = 2000  # that expanding may try, repeats included
HIGHEST_ORDER = 5  # of an interaction

Term = tuple[int, ...]  # the numbers of its factors; none for the intercept
Coding = tuple[tuple[int, bool], ...]  # each factor's number, and whether it loses its reference


def expanded(skeleton: str, text: str) -> list[Term]:
    """List the terms of a formula's right side, in formulaic's order. Errors quote the `text`."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser()
    try:
        _most_terms(parser.get_ast(skeleton), text)
        found: Any = parser.get_terms(skeleton)
    except (FormulaicError, TypeError):  # TypeError: nesting within no term at all, as in (a-a)/b
        raise _unreadable(text) from None
    terms = [tuple(int(f.expr[1:]) for f in term.factors if f.expr != "1") for term in found.root]
    terms = list(dict.fromkeys(terms))
    if len(terms) > MOST_TERMS or max(map(len, terms), default=0) > HIGHEST_ORDER:
        raise _too_large(text)
    return sorted(terms, key=len)


@lru_cache(maxsize=64)
def codings(terms: tuple[Term, ...], spans_intercept: tuple[bool, ...]) -> list[list[Coding]]:
    """List the products that give each term its columns, such that none repeats an earlier one."""
    import pandas as pd
    from formulaic import Formula

    stand_ins = {
        f"x{number}": pd.Categorical(["a", "b"]) if spans else [0.0, 1.0]
        for number, spans in enumerate(spans_intercept)
    }
    skeleton = " + ".join(["0", *(":".join(f"x{n}" for n in term) or "1" for term in terms)])
    matrix: Any = Formula(skeleton).get_model_matrix(pd.DataFrame(stand_ins), output="numpy")
    return [
        [
            tuple((int(part.factor.expr[1:]), part.reduced) for part in product.factors)
            for product in term.scoped_terms
        ]
        for term in matrix.model_spec.structure
    ]


def _most_terms(tree: Any, text: str) -> int:
    """Bound the number of terms without expanding them."""
    if not hasattr(tree, "operator"):
        if tree is not None and tree.token.isdigit() and tree.token != "1":
            raise _unreadable(text)
        return 1
    if tree.operator.symbol in ("**", "^"):
        count = _most_terms(tree.args[0], text) ** _order(tree.args, text)
    else:
        counts = [_most_terms(argument, text) for argument in tree.args]
        product = counts[0] * counts[-1]
        count = {":": product, "*": sum(counts) + product}.get(tree.operator.symbol, sum(counts))
    if count > MOST_PRODUCTS:
        raise _too_large(text)
    return count


def _order(arguments: Sequence[Any], text: str) -> int:
    power = getattr(arguments[1], "token", "")
    if power not in map(str, range(1, HIGHEST_ORDER + 1)):
        fix = "Write I(x**2) for a square."
        raise cannot_use(text, f"interactions may be of order 1 to {HIGHEST_ORDER}. {fix}")
    if not hasattr(arguments[0], "operator"):  # R would silently take x^2 for x.
        raise cannot_use(
            text, "** and ^ cross terms, as in (a + b)**2. Write I(x**2) for a square."
        )
    return int(power)


def _unreadable(text: str) -> InputError:
    return cannot_use(
        text,
        "it is not a complete formula. Join terms with +, * or :, as in died ~ age + sex. Put "
        "arithmetic in I(), and a column's name that has spaces or signs in backticks.",
    )


def _too_large(text: str) -> InputError:
    return cannot_use(
        text,
        f"a model may have {MOST_TERMS} terms, and interactions of {HIGHEST_ORDER} factors. Write "
        "out the interactions that you need.",
    )
