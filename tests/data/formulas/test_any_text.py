"""Whatever the text, it is either refused or means what NumPy and formulaic take it to mean."""

import builtins
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from unittest.mock import patch

import numpy as np
import pytest
from formulaic import model_matrix
from hypothesis import example, given, reject, settings
from hypothesis import strategies as st

from tests.data.formulas.frames import frame_of, patients, without_rows
from unskew.core.errors import InputError
from unskew.data.formulas.conditions import conditions_of, holds
from unskew.data.formulas.design import design_of
from unskew.data.formulas.formula import parse_formula

TABLE = patients(60)
FRAME = frame_of(TABLE)

COLUMNS = ["y", "age", "sex", "pupil", "stage", "died", "admitted", "`weight (kg)`", "os.sep"]
LITERALS = ["0", "1", "2", "0.5", "1e400", "'M'", "''", "'2020-01-01'", "True", "None", "[]", "."]
SIGNS = [*"+-*/:^~|&!<=,", "**", "==", ">=", "and", "or", "not", "in", "not in", "%in%"]
FUNCTIONS = [
    "",
    "I",
    "C",
    "Q",
    "c",
    "log",
    "exp",
    "abs",
    "minimum",
    "np.power",
    "missing",
    "offset",
]
FUNCTIONS += ["scale", "center", "poly", "bs", "cr", "contr.treatment", "eval", "__import__"]
OPTIONS = ["", "", "", "df=", "knots=", "levels=", "base=", "center=", "lower_bound=", "*", "**"]


def written(template: str, *parts: st.SearchStrategy | list[str]) -> st.SearchStrategy[str]:
    drawn = (st.sampled_from(part) if isinstance(part, list) else part for part in parts)
    return st.builds(template.format, *drawn)


def _any_shape(inner: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
    arguments = st.lists(written("{}{}", OPTIONS, inner), max_size=3).map(", ".join)
    return st.one_of(
        written("{} {} {}", inner, SIGNS, inner),
        written("{}({})", FUNCTIONS, inner | arguments),
        written("{} {}", SIGNS, inner),
        written("[{}]", arguments),
        written("{{{}}}", inner),
    )


SHAPED = st.recursive(
    st.sampled_from(COLUMNS) | st.sampled_from(LITERALS), _any_shape, max_leaves=5
)
JUMBLED = st.lists(st.sampled_from([*COLUMNS, *LITERALS, *SIGNS, *FUNCTIONS, *"()[]{}'`\\"]))
ANY_TEXT = st.one_of(SHAPED, written("{} ~ {}", SHAPED, SHAPED), JUMBLED.map(" ".join), st.text())

NUMBERS = st.recursive(
    st.sampled_from(["age", "crp", "y", "3", "0.5"]),
    lambda inner: (
        written("{} {} {}", inner, list("+-*/"), inner)
        | written("{}({})", ["", "-", "np.log", "np.sqrt", "np.abs"], inner)
        | written("({})**2", inner)
        | written("np.maximum({}, 40)", inner)
    ),
    max_leaves=4,
)
CONDITIONS = st.recursive(
    written("({} {} {})", ["age", "y", "age - y"], ["<", ">=", "==", "!="], ["50", "y", "2 * crp"])
    | written("(pupil {} {!r})", ["==", "!="], ["None", "One"]),
    lambda inner: written("{} {} {}", inner, list("&|"), inner) | written("~({})", inner),
    max_leaves=5,
)
TERMS = st.recursive(
    st.sampled_from(["age", "sex", "pupil", "C(stage)", "np.log(crp)", "I(age > 50)"]),
    lambda inner: written("{} {} {}", inner, list("++*:/"), inner) | written("({})", inner),
    max_leaves=4,
)


@contextmanager
def nothing_run() -> Iterator[None]:
    """Fail if Python is asked to run any code, or if anything warns."""
    with (
        warnings.catch_warnings(action="error"),
        patch.object(builtins, "eval", side_effect=AssertionError("eval")),
        patch.object(builtins, "exec", side_effect=AssertionError("exec")),
    ):
        yield


@pytest.fixture(scope="module", autouse=True)
def _imported() -> None:
    """Load what is imported on first use, since importing runs code."""
    formula = parse_formula("y ~ sex + cr(age, knots=[50], lower_bound=20, upper_bound=90)")
    design_of(formula, FRAME, {})


def test_the_watch_notices_formulaic_running_a_factor() -> None:
    with pytest.raises(Exception, match="AssertionError: eval"), nothing_run():
        model_matrix("y ~ np.log(age)", TABLE)


@settings(max_examples=150)
@given(ANY_TEXT)
@example("y ~ I(__import__('os').getcwd())")
@example("y ~ Q('age') + {age.__class__} + `age`()")
@example("[x for x in age] == f'{age}'")
def test_any_text_is_read_or_refused_and_never_run(text: str) -> None:
    with nothing_run(), suppress(InputError):
        formula = parse_formula(text)
        names = design_of(formula, without_rows(FRAME), {}).names
        if not formula.needs_constants:
            with _no_refusal():
                assert design_of(formula, FRAME, {}).x.shape == (FRAME.size, len(names))
    with nothing_run(), suppress(InputError):
        holds(text, without_rows(FRAME))
        with _no_refusal():
            parts = [holds(part, FRAME) for part in conditions_of(text)]
            np.testing.assert_array_equal(holds(text, FRAME), np.all(parts, 0))


@contextmanager
def _no_refusal() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        pytest.fail(f"Only the rows led to a refusal: {error}")


@given(NUMBERS)
def test_arithmetic_equals_numpys(text: str) -> None:
    try:
        with nothing_run():
            ours = design_of(parse_formula(f"0 + I({text})"), FRAME, {}).x[:, 0]
    except InputError:
        reject()
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(ours, eval(text, {"np": np, **TABLE}), rtol=1e-12)


@given(CONDITIONS)
def test_a_condition_equals_pandas(text: str) -> None:
    np.testing.assert_array_equal(holds(text, FRAME), eval(text, {**TABLE}))


@settings(max_examples=30)
@given(TERMS, st.sampled_from(["", " - 1", " + sex - sex"]))
def test_terms_expand_and_are_coded_as_formulaic_does(terms: str, ending: str) -> None:
    text = f"y ~ crp + {terms}{ending}"
    with nothing_run():
        ours = design_of(parse_formula(text), FRAME, {})
    pooled = model_matrix(text, TABLE).rhs
    assert ours.names == tuple(pooled.columns)
    np.testing.assert_allclose(ours.x, pooled.to_numpy(float))
