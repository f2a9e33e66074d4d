"""Which expressions are allowed. None of these checks needs a table.

Free arithmetic can mark one person without a comparison, as 1 / (age - 96.999) does. So it is
narrowed to what regression models use: no pole or spike at a place of the writer's choice, and no
high power. Comparisons and kinks remain, and the small-cell rule counts the people on either side.
"""

from unskew.core.errors import InputError
from unskew.data.formulas.functions import (
    ARITHMETIC,
    COMPARISONS,
    CONNECTIVES,
    KINKED,
    LOGARITHMS,
    SCALINGS,
)
from unskew.data.formulas.syntax import (
    Call,
    Column,
    Items,
    Node,
    Number,
    Text,
    calls_of,
    columns_of,
)
from unskew.data.formulas.tokens import cannot_use
from unskew.data.names import header_key

MOST_COMPARISONS = 50
MOST_ITEMS = 300  # in one list
SMALLEST_POWER, LARGEST_POWER = 0.25, 4
HIGHEST_DEGREE = 6
MOST_NESTED_FUNCTIONS = 3

_TESTS = (*COMPARISONS, "in", "not in", "missing")
_SHIFTS = ("+", "-", *SCALINGS)


def is_condition(node: Node) -> bool:
    """Tell whether an expression is true or false by its form."""
    return isinstance(node, Call) and node.function in (*_TESTS, *CONNECTIVES, "chain")


def check_condition(node: Node) -> None:
    """Refuse all but comparisons that are joined by and, or and not."""
    if len(calls_of(node, _TESTS)) > MOST_COMPARISONS:
        raise cannot_use(
            node.text, f"it has over {MOST_COMPARISONS} comparisons. Use lists: x in [1, 2, 3]."
        )
    match node:
        case Call(_, "and" | "or" | "not" | "chain", operands):
            for operand in operands:
                check_condition(operand)
        case Call(_, "in" | "not in", (left, right)):
            items = items_of(right)
            if not 1 <= len(items) <= MOST_ITEMS or not all(map(is_literal, items)):
                fix = f"List 1 to {MOST_ITEMS} numbers or quoted levels, as in x in ['a', 'b']."
                raise cannot_use(node.text, f"what follows 'in' is no list of values. {fix}")
            check_arithmetic(left)
        case Call(_, function, operands) if function in _TESTS:
            _check_has_column(node)
            for operand in operands:
                if not is_literal(operand):
                    check_arithmetic(operand)
        case Column():
            pass  # It may hold yes and no.
        case _:
            raise cannot_use(node.text, "it is no condition. Write a comparison, as in age >= 18.")


def check_arithmetic(node: Node) -> None:
    """Refuse an expression that is no number for each row, or whose shape could mark one row."""
    _check_parts(node, node.text)
    _check_has_column(node)
    if calls_of(node, KINKED) and not _reads_once(node):
        raise _too_free(node.text, "with abs(), minimum() or maximum(), a column may occur once")
    if _degree(node) > HIGHEST_DEGREE:
        raise _too_free(node.text, f"its powers and products pass degree {HIGHEST_DEGREE}")
    if _nesting(node) > MOST_NESTED_FUNCTIONS:
        raise _too_free(node.text, f"it nests over {MOST_NESTED_FUNCTIONS} functions and powers")


def check_outcome(node: Node) -> None:
    """Refuse a numeric outcome that is more than a change of scale, a difference or a ratio."""
    check_arithmetic(node)
    if not _is_simple_outcome(node):
        raise _too_free(
            node.text,
            "an outcome may be a column, a condition, a sum, difference or ratio of columns, or "
            "the logarithm or root of one",
        )


def check_offset(node: Node) -> None:
    """Refuse an offset other than a column or a logarithm, in any unit."""
    check_arithmetic(node)
    match _unscaled(node):
        case Column():
            return
        case Call(_, function, (inner,)) if function in LOGARITHMS:
            if not calls_of(inner, (*_SHIFTS, *KINKED)) and _nesting(inner) == 0:
                return
    raise _too_free(node.text, "an offset may be a column or its logarithm, times a number")


def is_literal(node: Node) -> bool:
    return isinstance(node, Number | Text)


def items_of(node: Node) -> tuple[Node, ...]:
    """Return a list's items. A single value counts as a list of one."""
    return node.items if isinstance(node, Items) else (node,)


def _too_free(text: str, rule: str) -> InputError:
    return cannot_use(
        text,
        f"{rule}, since anything freer could single a person out. Simplify it, or have each site "
        "add it to its table as a column.",
    )


def _check_has_column(node: Node) -> None:
    if not columns_of(node):
        raise cannot_use(node.text, "it names no column. Put a column's name in backticks.")


def _check_parts(node: Node, whole: str) -> None:
    match node:
        case Column() | Number() | Call(_, "-", (Column(), Text()) | (Text(), Column())):
            return  # The last are the days from or to a date.
    if is_condition(node):
        raise cannot_use(
            whole,
            "a condition cannot be part of arithmetic or of a comparison. Join conditions with "
            "'and' or 'or', and write I(age > 70):x for a product.",
        )
    if not isinstance(node, Call):
        raise cannot_use(whole, f"{node.text} is no number. For a list, write x in [1, 2].")
    if node.function not in (*ARITHMETIC, *SCALINGS):
        raise cannot_use(whole, f"{node.text} cannot be part of an expression. Make it a term.")
    for argument in node.arguments:
        _check_parts(argument, whole)
    if rule := _broken_rule(node):
        raise _too_free(whole, rule)


def _broken_rule(call: Call) -> str | None:
    divisors = "a divisor may only be a product of columns, or a sum of columns and 1"
    match call.function, call.arguments:
        case "/", (_, divisor) if not _has_fixed_zeros(divisor):
            return divisors
        case "**", (base, Number(_, power)) if SMALLEST_POWER <= abs(power) <= LARGEST_POWER:
            if power < 0 and not _has_fixed_zeros(base):
                return divisors
            if not power.is_integer() and _has_dip(base):
                return "a root may not be taken of a distance from a value"
        case "**", _:
            return f"a power must be a number of a size from {SMALLEST_POWER} to {LARGEST_POWER}"
        case "exp", (exponent,) if not _is_gentle(exponent):
            return "exp() takes a column, times a number from -1 to 1"
        case function, (inner,) if function in (*LOGARITHMS, "sqrt") and _has_dip(inner):
            return "a logarithm or a root may not be taken of a distance from a value"
    return None


def _has_fixed_zeros(node: Node) -> bool:
    """Tell whether no number in the expression can move the places where it is zero."""
    match node:
        case Call(_, "*" | "/" | "**" | "sqrt" | "negative", arguments):
            return all(map(_has_fixed_zeros, arguments))
        case Call():
            return _is_bare_sum(node)
    return True


def _is_bare_sum(node: Node) -> bool:
    match node:
        case Call(_, "+" | "-", arguments):
            ones = [a for a in arguments if isinstance(a, Number) and a.value == 1]
            others = [argument for argument in arguments if argument not in ones]
            if ones:
                return all(isinstance(other, Column) for other in others)
            return all(map(_is_bare_sum, others))
    return isinstance(node, Column)


def _has_dip(node: Node) -> bool:
    """Tell whether an expression could come near zero at a chosen value and rise on both sides."""
    if _has_fixed_zeros(node):
        return False
    folded = [call.arguments[0] for call in calls_of(node, ("abs", "**"))]
    return not _reads_once(node) or not all(map(_has_fixed_zeros, folded))


def _is_gentle(node: Node) -> bool:
    match node:
        case Call(_, "negative", (inner,)):
            return _is_gentle(inner)
        case Call(_, "*", (Number(_, factor), inner) | (inner, Number(_, factor))):
            return abs(factor) <= 1 and _is_gentle(inner)
        case Call(_, "/", (inner, Number(_, divisor))):
            return abs(divisor) >= 1 and _is_gentle(inner)
    return isinstance(node, Column)


def _reads_once(node: Node) -> bool:
    keys = [header_key(name) for name in columns_of(node)]
    return len(set(keys)) == len(keys)


def _degree(node: Node) -> float:
    match node:
        case Call(_, "**", (base, Number(_, power))):
            return _degree(base) * max(abs(power), 1)
        case Call(_, "*" | "/", arguments):
            return sum(map(_degree, arguments))
        case Call(_, _, arguments):
            return max(map(_degree, arguments), default=0)
    return isinstance(node, Column)


def _nesting(node: Node) -> int:
    if not isinstance(node, Call):
        return 0
    is_linear = node.function in ("*", "/", "negative", *_SHIFTS)
    return (not is_linear) + max(map(_nesting, node.arguments), default=0)


def _unscaled(node: Node) -> Node:
    """Strip the numbers that are added to an expression or that multiply it."""
    match node:
        case Call(_, "+" | "-" | "*" | "/", (inner, Number())):
            return _unscaled(inner)
        case Call(_, "+" | "-" | "*", (Number(), inner)) | Call(_, "negative", (inner,)):
            return _unscaled(inner)
    return node


def _is_simple_outcome(node: Node) -> bool:
    match _unscaled(node):
        case Call(_, function, (inner, *_)) if function in (*LOGARITHMS, "sqrt", *SCALINGS):
            return _is_simple_outcome(inner)
        case Call(_, "minimum" | "maximum", (inner, Number()) | (Number(), inner)):
            return _is_simple_outcome(inner)
        case Call(_, "/", (above, below)):
            is_plain = isinstance(above, Number) or _is_bare_sum(_unscaled(above))
            return is_plain and len(columns_of(below)) == 1
        case Call(_, "-", (Call(_, first, (Column(),)), Call(_, second, (Column(),)))):
            return first == second and first in LOGARITHMS
        case core:
            return _is_bare_sum(core)
