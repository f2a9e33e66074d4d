"""The factors of a formula: the pieces between its operators, such as age, C(stage) or log(crp)."""

from dataclasses import dataclass

from unskew.data.formulas.functions import BASES, SCALINGS
from unskew.data.formulas.grammar import (
    check_arithmetic,
    check_condition,
    check_offset,
    is_condition,
    items_of,
)
from unskew.data.formulas.syntax import (
    Call,
    Column,
    Node,
    calls_of,
    options_of,
    parse_expression,
    standard_spelling,
)
from unskew.data.formulas.tokens import cannot_use
from unskew.data.formulas.transforms import Polynomial, Spline, Transform, transform_of


@dataclass(frozen=True)
class Factor:
    """A checked factor.

    Attributes:
        name: As formulaic writes it.
        value: Its column, arithmetic or condition, without C(), offset() or a basis around it.
        is_offset: Whether it is in offset().
        is_category: Whether it is in C(). A categorical column needs none.
        order: The levels that C() puts first.
        reference: The level that C() names as the reference.
        basis: The polynomial or the spline of the value.
    """

    name: str
    value: Node
    is_offset: bool = False
    is_category: bool = False
    order: tuple[Node, ...] = ()
    reference: Node | None = None
    basis: Polynomial | Spline | None = None

    @property
    def transforms(self) -> list[Transform]:
        """Its functions that have knots or centres."""
        return (
            [self.basis] if self.basis else list(map(transform_of, calls_of(self.value, SCALINGS)))
        )


def parse_factor(text: str) -> Factor:
    """Read and check one factor."""
    if text.startswith("{") and text.endswith("}"):
        text = text[1:-1].strip()
    node = parse_expression(text)
    is_bare = isinstance(node, Column) and node.text == text and not text.startswith("Q(")
    name = node.name if isinstance(node, Column) and is_bare else standard_spelling(text)
    factor = _factor(name, node)
    if calls_of(factor.value, ("missing",)):
        raise cannot_use(
            text, "a model leaves out the rows with missing values. Give --impute to keep them."
        )
    for call in calls_of(factor.value, SCALINGS):
        transform_of(call)
    return factor


def _factor(name: str, node: Node) -> Factor:
    match node:
        case Call(_, "C"):
            return _category(name, node)
        case Call(_, "offset", arguments):
            options_of(node)
            check_offset(arguments[0])
            return Factor(name, arguments[0], is_offset=True)
        case Call(_, function) if function in BASES:
            basis = transform_of(node)
            assert isinstance(basis, Polynomial | Spline)
            return Factor(name, basis.argument, basis=basis)
    (check_condition if is_condition(node) else check_arithmetic)(node)
    return Factor(name, node)


def _category(name: str, call: Call) -> Factor:
    options = options_of(call, "contrasts", "levels")
    value = call.arguments[0]
    if is_condition(value):
        check_condition(value)
    elif not isinstance(value, Column):
        raise cannot_use(call.text, "C() takes a column or a condition, as in C(age > 70).")
    order = items_of(options["levels"]) if "levels" in options else ()
    reference = _reference(call, options["contrasts"]) if "contrasts" in options else None
    return Factor(name, value, is_category=True, order=order, reference=reference)


def _reference(call: Call, contrasts: Node) -> Node | None:
    match contrasts:
        case Column(_, "Treatment" | "contr.treatment"):
            return None
        case Call(_, "treatment", arguments, options) if set(options) <= {"base", "reference"}:
            if len(given := [*arguments, *options.values()]) <= 1:
                return given[0] if given else None
    raise cannot_use(
        call.text,
        "categories are compared with one reference. Write C(x, contr.treatment('level')).",
    )
