"""Reading an expression into a tree of columns, literals and listed functions.

Python's parser settles only the order of the operators: it sees a placeholder for every name and
literal. Its tree is copied into ours, and is never compiled or run.
"""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np

from unskew.core.errors import InputError
from unskew.data.formulas.functions import ARITHMETIC, function_named
from unskew.data.formulas.tokens import CLOSING, Token, cannot_use, tokens_of

DEEPEST = 40  # operations within one another
SMALLEST_NUMBER, LARGEST_NUMBER = 1e-9, 1e15

_TRUTHS = {"True": 1.0, "TRUE": 1.0, "true": 1.0, "False": 0.0, "FALSE": 0.0, "false": 0.0}
_BLANKS = ("None", "NULL", "NaN", "np.nan")
_IN_PYTHON = {"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "~": "not", "^": "**"}
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.USub: "negative",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
}
_UNREADABLE = (
    "it is not a complete expression. Write, for example, age >= 18 and sex == 'F'. Put a level "
    "in quotes, and a column's name that has spaces or signs in backticks."
)


@dataclass(frozen=True)
class Node:
    """A part of an expression, with its `text` as it was written. Equal ones may differ in it."""

    text: str = field(compare=False)


@dataclass(frozen=True)
class Column(Node):
    name: str


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class Text(Node):
    value: str


@dataclass(frozen=True)
class Items(Node):
    items: tuple[Node, ...]


@dataclass(frozen=True)
class Call(Node):
    """An operator or a function, with its arguments."""

    function: str
    arguments: tuple[Node, ...]
    options: Mapping[str, Node] = field(default_factory=dict)


def parse_expression(text: str) -> Node:
    """Read the text as a tree. Arithmetic on numbers alone is worked out, and I() is dropped."""
    return _Reader(text).read()


def parts_of(node: Node) -> Iterator[Node]:
    """Go through a node and all that it contains, from left to right."""
    yield node
    if isinstance(node, Call):
        for argument in node.arguments:
            yield from parts_of(argument)


def columns_of(node: Node) -> list[str]:
    """List the columns in an expression, each as often as it occurs."""
    return [part.name for part in parts_of(node) if isinstance(part, Column)]


def calls_of(node: Node, functions: Sequence[str]) -> list[Call]:
    """List the places where an expression uses one of the `functions`."""
    return [p for p in parts_of(node) if isinstance(p, Call) and p.function in functions]


def options_of(call: Call, *names: str) -> dict[str, Node]:
    """Name the arguments after a function's first, whether they are given by place or by name."""
    by_place = dict(zip(names, call.arguments[1:], strict=False))
    is_known = all(name in names and name not in by_place for name in call.options)
    if not is_known or not 1 <= len(call.arguments) <= 1 + len(names):
        rest = f", and then only {', '.join(names)}" if names else ""
        raise cannot_use(call.text, f"the function takes one column or expression{rest}.")
    return by_place | dict(call.options)


def standard_spelling(text: str) -> str:
    """Space and quote an expression as formulaic does in the names of coefficients.

    It stays as it is where Python's spelling would not exist, as for a column named `class`, or
    would mean something else, as a + b ^ 2 does for (a + b)^2.
    """
    tokens = tokens_of(text)
    words = [
        {"text": repr(token.value), "backticks": f"_{place}_quoted_"}.get(token.kind, token.value)
        for place, token in enumerate(tokens)
    ]
    names = {word: f"`{token.value}`" for word, token in zip(words, tokens, strict=True)}
    with suppress(SyntaxError, RecursionError, InputError):
        spelt = ast.unparse(ast.parse(" ".join(words), mode="eval"))
        spelt = re.sub(r"_\d+_quoted_", lambda word: names.get(word[0], word[0]), spelt)
        if parse_expression(spelt) == parse_expression(text):
            return spelt
    return text.strip()


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._tokens = text, tokens_of(text)
        words = list(_python_words(self._tokens))
        self._code = " ".join(words)
        starts = [0, *accumulate(len(word) + 1 for word in words)]
        self._starts = {starts[place]: token.start for place, token in enumerate(self._tokens)}
        self._ends = {starts[place + 1] - 1: token.end for place, token in enumerate(self._tokens)}

    def read(self) -> Node:
        try:
            tree = ast.parse(self._code, mode="eval")
        except (SyntaxError, RecursionError, MemoryError):
            raise cannot_use(self._text, _UNREADABLE) from None
        return self._node(tree.body, 0)

    def _node(self, tree: ast.expr, depth: int) -> Node:
        if depth > DEEPEST:
            raise cannot_use(self._text, f"it has over {DEEPEST} operations in a row. Simplify it.")
        text = self._text[self._starts[tree.col_offset] : self._ends[tree.end_col_offset or 0]]

        def nodes(*trees: ast.expr) -> tuple[Node, ...]:
            return tuple(self._node(inner, depth + 1) for inner in trees)

        match tree:
            case ast.Name(placeholder):
                return self._leaf(self._token(placeholder), text)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return Items(text, nodes(*items))
            case ast.UnaryOp(ast.UAdd(), operand):
                return nodes(operand)[0]
            case ast.UnaryOp(operator, operand):
                return _call(text, _OPERATORS[type(operator)], nodes(operand), {})
            case ast.BinOp(left, operator, right):
                return _call(text, _OPERATORS[type(operator)], nodes(left, right), {})
            case ast.BoolOp(operator, operands):
                return Call(text, _OPERATORS[type(operator)], nodes(*operands))
            case ast.Compare(left, operators, others):
                return _chain(text, [_OPERATORS[type(o)] for o in operators], nodes(left, *others))
            case ast.Call(ast.Name(placeholder), arguments, keywords):
                function = function_named(self._token(placeholder).value, text)
                options = {self._token(k.arg).value: nodes(k.value)[0] for k in keywords if k.arg}
                if len(options) == len(keywords):
                    return _call(text, function, nodes(*arguments), options)
        raise cannot_use(text, _UNREADABLE)

    def _token(self, placeholder: str) -> Token:
        return self._tokens[int(placeholder[1:])]

    def _leaf(self, token: Token, text: str) -> Node:
        if token.kind == "text":
            return Text(text, token.value)
        if token.kind == "number":
            return _number(text, float(token.value))
        if token.kind == "name" and token.value in _TRUTHS:
            return Number(text, _TRUTHS[token.value])
        if token.kind == "name" and token.value in _BLANKS:
            fix = f"Write '{text}' in quotes for a level, or missing(x) for a missing value."
            raise cannot_use(self._text, f"{text} is no value. {fix}")
        return Column(text, token.value)


def _python_words(tokens: Sequence[Token]) -> Iterator[str]:
    """Write the tokens for Python's parser. A lone = is a comparison unless it gives an option."""
    takes_options = [False]
    for place, token in enumerate(tokens):
        before = tokens[max(place - 1, 0)]
        if token.sign in CLOSING:
            takes_options.append(before.kind == "name" and before.value not in ("I", "C"))
        elif token.sign in CLOSING.values():
            takes_options.pop()
        if token.sign == "=":
            is_option = takes_options[-1] or (place > 1 and tokens[place - 2].sign == ",")
            yield "=" if is_option else "=="
        else:
            yield _IN_PYTHON.get(token.sign, token.sign) or f"_{place}"


def _chain(text: str, operators: Sequence[str], operands: Sequence[Node]) -> Node:
    """Turn 18 <= age < 65 into two comparisons."""
    links = tuple(
        Call(f"{left.text} {operator} {right.text}", operator, (left, right))
        for operator, (left, right) in zip(operators, pairwise(operands), strict=True)
    )
    return replace(links[0], text=text) if len(links) == 1 else Call(text, "chain", links)


def _call(text: str, function: str, arguments: tuple[Node, ...], options: dict[str, Node]) -> Node:
    call = Call(text, function, arguments, options)
    if function == "c" and not options:
        return Items(text, arguments)
    if function in ("I", "Q", "missing"):
        options_of(call)
    if function == "I":
        return arguments[0]
    if function == "Q":
        if not isinstance(arguments[0], Text):
            raise cannot_use(text, "Q() takes a column's name in quotes, as in Q('weight (kg)').")
        return Column(text, arguments[0].value)
    if function not in ARITHMETIC:
        return call
    count = ARITHMETIC[function].nin
    if options or len(arguments) != count:
        raise cannot_use(text, f"the function takes {('one value', 'two values')[count - 1]}.")
    values = [argument.value for argument in arguments if isinstance(argument, Number)]
    if len(values) < count:
        return call
    with np.errstate(all="ignore"):
        return _number(text, float(ARITHMETIC[function](*values)))


def _number(text: str, value: float) -> Number:
    if value != 0 and not SMALLEST_NUMBER <= abs(value) <= LARGEST_NUMBER:
        sizes = f"{SMALLEST_NUMBER:g} to {LARGEST_NUMBER:g}"
        raise cannot_use(text, f"a number must be 0, or of a size from {sizes}. Correct it.")
    return Number(text, value)
