"""The functions whose constants must be the same at all sites: scalings, polynomials and splines."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from unskew.core.errors import Refusal
from unskew.data.formulas.functions import BASES, SCALINGS
from unskew.data.formulas.grammar import LARGEST_POWER, check_arithmetic, items_of
from unskew.data.formulas.syntax import Call, Node, Number, Text, calls_of, columns_of, options_of
from unskew.data.formulas.tokens import cannot_use

MOST_SPLINE_COLUMNS = 12
_BLOCK = 2**14  # rows, whose intermediate arrays fit the processor's cache

Fitted = Mapping[str, np.ndarray]
Constants = Mapping[str, Fitted]  # by the function's text


@dataclass(frozen=True)
class Transform(ABC):
    """A call in a formula, such as bs(age, df=4), with its `text` and its first `argument`."""

    text: str
    argument: Node

    @property
    @abstractmethod
    def is_written_out(self) -> bool:
        """Whether the formula itself gives all the constants."""

    @abstractmethod
    def provisional(self) -> Fitted:
        """Return the constants that the formula gives, with stand-ins for the others."""

    @abstractmethod
    def columns(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        """Transform the argument's values into one or more columns."""

    def constants_in(self, constants: Constants, rows: int) -> Fitted:
        """Look up this function's constants. A frame without rows can do without them."""
        provisional, agreed = self.provisional(), constants.get(self.text)
        if self.is_written_out or (agreed is None and not rows):
            return provisional
        if not isinstance(agreed, Mapping) or not self._are_usable(agreed):
            raise Refusal(f"It was sent no usable knots or centres for {self.text}.")
        return agreed

    def _are_usable(self, agreed: Fitted) -> bool:
        return all(
            isinstance(values := agreed.get(name), np.ndarray)
            and (values.shape, values.dtype) == (like.shape, like.dtype)
            and np.isfinite(values).all()
            for name, like in self.provisional().items()
        )


@dataclass(frozen=True)
class Scaling(Transform):
    """center(), scale() or standardize(). A `centre` or a `scale` of None comes from the data."""

    centre: float | None
    scale: float | None
    ddof: int

    @property
    def is_written_out(self) -> bool:
        return self.centre is not None and self.scale is not None

    def provisional(self) -> Fitted:
        return {"centre": np.array([self.centre or 0.0]), "scale": np.array([self.scale or 1.0])}

    def columns(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        with np.errstate(all="ignore"):
            return (values[:, None] - fitted["centre"]) / fitted["scale"]


@dataclass(frozen=True)
class Polynomial(Transform):
    """poly(): powers, or polynomials that are orthonormal over the pooled rows, as in R.

    The constants `alpha` and `norms2` are those of the three-term recurrence.
    """

    degree: int
    is_raw: bool

    @property
    def is_written_out(self) -> bool:
        return self.is_raw

    @property
    def fields(self) -> range:
        """The numbers in the names of the columns."""
        return range(self.degree) if self.is_raw else range(1, self.degree + 1)

    def provisional(self) -> Fitted:
        return {"alpha": np.zeros(self.degree), "norms2": np.ones(self.degree + 1)}

    def columns(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        from formulaic.transforms import poly

        with np.errstate(all="ignore"):
            return np.asarray(poly(values, self.degree, raw=self.is_raw, _state=dict(fitted)))


@dataclass(frozen=True)
class Spline(Transform):
    """bs() or cr(). Its constant `knots` has the two bounds as its ends.

    Beyond the bounds, a B-spline's outer pieces go on, and a natural spline is a straight line.

    Attributes:
        is_natural: Whether it is cr().
        degree: That of each piece.
        written: The lower bound, the inner knots and the upper bound, with None for each that
            comes from the data.
        spans_intercept: Whether its columns add up to 1. Beside an intercept the first is dropped,
            like a category's reference.
    """

    is_natural: bool
    degree: int
    written: tuple[float | None, ...]
    spans_intercept: bool

    @property
    def is_written_out(self) -> bool:
        return None not in self.written

    @property
    def fields(self) -> range:
        """The numbers in the names of the columns."""
        if self.is_natural:
            return range(1, len(self.written) + self.spans_intercept)
        return range(not self.spans_intercept, len(self.written) + self.degree - 1)

    def provisional(self) -> Fitted:
        knots = self.written if self.is_written_out else range(len(self.written))
        return {"knots": np.array(knots, np.float64)}

    def columns(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        from formulaic.transforms import basis_spline, natural_cubic_spline

        lower, *inner, upper = fitted["knots"].tolist()
        options: dict[str, Any] = {"knots": inner, "lower_bound": lower, "upper_bound": upper}
        if not self.is_natural:
            options |= {"degree": self.degree, "include_intercept": True, "extrapolation": "extend"}
        spline = natural_cubic_spline if self.is_natural else basis_spline
        columns = np.empty((len(values), len(self.fields)), order="F")
        for start in range(0, len(values), _BLOCK):
            block = slice(start, start + _BLOCK)
            with np.errstate(all="ignore"):
                basis = list(spline(values[block], **options, _state={}).values())
            columns.T[:, block] = basis[not self.spans_intercept :]
        return columns

    def pieces(self, values: np.ndarray, fitted: Fitted) -> dict[str, np.ndarray]:
        """Mark the rows between each two inner knots, and those beyond the first and the last."""
        inner, name = fitted["knots"][1:-1], self.argument.text
        if not inner.size:
            return {}
        pieces = {f"{name} < {inner[0]:.12g}": values < inner[0]}
        for low, high in pairwise(inner):
            pieces[f"{low:.12g} <= {name} < {high:.12g}"] = (low <= values) & (values < high)
        pieces[f"{name} > {inner[-1]:.12g}"] = values > inner[-1]
        return {f"{piece} (a piece of {self.text})": rows for piece, rows in pieces.items()}

    def _are_usable(self, agreed: Fitted) -> bool:
        return super()._are_usable(agreed) and bool((np.diff(agreed["knots"]) > 0).all())


def transform_of(call: Call) -> Transform:
    """Read and check the arguments of a scaling, a polynomial or a spline."""
    read = _scaling if call.function in SCALINGS else _spline
    transform = _polynomial(call) if call.function == "poly" else read(call)
    check_arithmetic(transform.argument)
    for inner in calls_of(transform.argument, (*SCALINGS, *BASES)):
        raise cannot_use(call.text, f"{inner.text} adds nothing inside it. Use the column itself.")
    return transform


def _scaling(call: Call) -> Scaling:
    if call.function == "center":
        options_of(call)
        return Scaling(call.text, call.arguments[0], None, 1.0, 1)
    is_scale = call.function == "scale"
    divisor = "scale" if is_scale else "rescale"
    options = options_of(call, "center", divisor, "ddof")

    def given(name: str, unchanged: float) -> float | None:
        if name not in options:
            return None
        value = _number(call, name, options[name])
        if options[name].text.isalpha():  # True or False
            return None if value else unchanged
        return value

    if (scale := given(divisor, 1.0)) == 0:
        raise cannot_use(call.text, f"{divisor} cannot be 0. Give another number.")
    ddof = _whole_number(call, options, "ddof", range(2), int(is_scale))
    return Scaling(call.text, call.arguments[0], given("center", 0.0), scale, ddof)


def _polynomial(call: Call) -> Polynomial:
    options = options_of(call, "degree", "raw")
    degree = _whole_number(call, options, "degree", range(1, LARGEST_POWER + 1), 1)
    is_raw = bool(_whole_number(call, options, "raw", range(2), 0))
    return Polynomial(call.text, call.arguments[0], degree, is_raw)


def _spline(call: Call) -> Spline:
    is_natural = call.function == "cr"
    bounds = ("lower_bound", "upper_bound")
    if is_natural:
        options = options_of(call, "df", "knots", *bounds, "constraints", "extrapolation")
        spans_intercept = not _has_word(call, options, "constraints", "center")
    else:
        names = ("df", "knots", "degree", "include_intercept", *bounds, "extrapolation")
        options = options_of(call, *names)
        spans_intercept = bool(_whole_number(call, options, "include_intercept", range(2), 0))
    _has_word(call, options, "extrapolation", "extend")
    degree = _whole_number(call, options, "degree", range(1, 4), 3)
    without_knots = (1 if is_natural else degree) + spans_intercept  # columns
    inner = _inner_knots(call, options, without_knots)
    if is_natural and not inner:
        raise cannot_use(call.text, f"it needs knots, or a df of {without_knots + 1} or more.")
    lower, upper = (_number(call, n, options[n]) if n in options else None for n in bounds)
    written = (lower, *inner, upper)
    if any(a >= b for a, b in pairwise(knot for knot in written if knot is not None)):
        raise cannot_use(call.text, "the knots must differ, and lie strictly between the bounds.")
    if None in written and len(set(columns_of(call.arguments[0]))) > 1:
        fix = "Write out knots=[...], lower_bound and upper_bound."
        raise cannot_use(call.text, f"knots are placed only for a function of one column. {fix}")
    return Spline(call.text, call.arguments[0], is_natural, degree, written, spans_intercept)


def _inner_knots(
    call: Call, options: Mapping[str, Node], without_knots: int
) -> tuple[float | None, ...]:
    if "knots" not in options:
        allowed = range(without_knots, MOST_SPLINE_COLUMNS + 1)
        return (None,) * (
            _whole_number(call, options, "df", allowed, without_knots) - without_knots
        )
    if "df" in options:
        raise cannot_use(call.text, "it has both df and knots. Give one of them.")
    knots = sorted(_number(call, "each knot", knot) for knot in items_of(options["knots"]))
    if len(knots) > (most := MOST_SPLINE_COLUMNS - without_knots):
        raise cannot_use(call.text, f"it may have {most} knots. Give fewer.")
    return tuple(knots)


def _number(call: Call, name: str, node: Node) -> float:
    if not isinstance(node, Number):
        raise cannot_use(call.text, f"{name} must be a number, or True or False where it fits.")
    return node.value


def _whole_number(
    call: Call, options: Mapping[str, Node], name: str, allowed: range, default: int
) -> int:
    node = options.get(name, Number("", default))
    if not isinstance(node, Number) or node.value not in allowed:
        choices = f"a whole number from {allowed[0]} to {allowed[-1]}"
        raise cannot_use(call.text, f"{name} must be {choices if allowed[0] else 'True or False'}.")
    return int(node.value)


def _has_word(call: Call, options: Mapping[str, Node], name: str, word: str) -> bool:
    node = options.get(name)
    if node is not None and not (isinstance(node, Text) and node.value == word):
        raise cannot_use(call.text, f"{name} can only be '{word}'. Correct it, or leave it out.")
    return node is not None
