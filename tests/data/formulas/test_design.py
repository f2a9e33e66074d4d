"""Design matrices, against those that formulaic makes by running the formula on pooled rows."""

import numpy as np
import pytest
from formulaic import model_matrix

from tests.data.formulas.frames import frame_of, patients, without_rows
from unskew.core.errors import InputError, Refusal
from unskew.data.formulas.design import Design, design_of
from unskew.data.formulas.formula import parse_formula
from unskew.data.variables import Frame

TABLE = patients()
FRAME = frame_of(TABLE)
BOUNDS = "lower_bound=10, upper_bound=100"


def design(text: str, frame: Frame = FRAME, *, keep_intercept: bool = True) -> Design:
    return design_of(parse_formula(text), frame, {}, keep_intercept=keep_intercept)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ 1",
        "y ~ age + pupil + stage",
        "y ~ pupil*sex*age",
        "y ~ age:sex + pupil",
        "y ~ pupil:sex",
        "y ~ 0 + pupil + sex",
        "y ~ pupil:sex - 1",
        "y ~ sex/age + crp %in% pupil",
        "y ~ (age + sex + pupil)**2 - age:sex",
        "y ~ (age + sex + crp)^3",
        'y ~ C(pupil,contr.treatment("One"))*age',
        "y ~ C(pupil, contr.treatment(base='None')) + C(sex, Treatment(reference='M'))",
        "y ~ C(pupil, levels=['One', 'Both', 'None']) + C(stage, contr.treatment(3))",
        "y ~ C(stage) + C(age>70) + grade + I(sex)",
        "np.log(y) ~ np.log(age) + log2(crp+1) + np.sqrt( crp ) + exp(-age/1e2) + I(age**2)",
        "I(y - crp) ~ I(age>70):sex + {crp*age} + I((age > 50) & (sex == 'F'))",
        "y ~ `weight (kg)` + np.log(`weight (kg)`) + Q('crp') + I(`weight (kg)`/`age`**2)",
        "y ~ np.maximum(age - 70, 0) + np.abs(crp - 3) + I(np.minimum(age, 30)**2)",
        "y ~ poly(age, 3, raw=True) + scale(crp, center=3, scale=2)",
        f"y ~ bs(age, knots=[40, 60], {BOUNDS})*sex",
        f"y ~ bs(age, knots=[50], degree=1, include_intercept=True, {BOUNDS})",
        "y ~ bs(age, knots=[50], lower_bound=30, upper_bound=80, extrapolation='extend')",
        "y ~ 0 + cr(age, knots=[40, 60], lower_bound=25, upper_bound=85)",
    ],
)
def test_names_and_values_are_those_of_formulaic(text: str) -> None:
    outcome, x = model_matrix(text, TABLE)
    ours = design(text)
    assert ours.names == tuple(x.columns) == design(text, without_rows(FRAME)).names
    assert ours.outcome_name == outcome.columns[0]
    np.testing.assert_allclose(ours.x, x.to_numpy(float), atol=1e-12)
    np.testing.assert_allclose(ours.outcome, outcome.to_numpy(float)[:, 0])
    assert list(map(list, ours.terms.values())) == list(x.model_spec.term_indices.values())


def test_a_site_has_all_the_columns_whichever_levels_it_has() -> None:
    text, rows = "y ~ pupil*C(stage)", ((TABLE.pupil == "One") & (TABLE.stage > 2)).to_numpy()
    np.testing.assert_array_equal(design(text, FRAME[rows]).x, design(text).x[rows])


@pytest.mark.parametrize("text", ["pupil + age", "~ pupil + age", "0 + pupil + age"])
def test_terms_beside_the_sites_own_intercepts_lose_their_reference(text: str) -> None:
    ours = design(text, keep_intercept=False)
    assert ours.names == ("pupil[T.None]", "pupil[T.One]", "age")
    assert ours.terms == {"pupil": (0, 1), "age": (2,)}
    assert ours.outcome_name is None and not ours.outcome.any()


@pytest.mark.parametrize("options", ["", ", constraints='center'"])
@pytest.mark.parametrize("terms", ["{}", "{}*sex"])
def test_a_natural_spline_spans_what_formulaics_does_at_full_rank(options: str, terms: str) -> None:
    text = "y ~ " + terms.format(
        f"cr(age, knots=[40, 60], lower_bound=25, upper_bound=85{options})"
    )
    ours, pooled = design(text), model_matrix(text, TABLE).rhs
    assert set(ours.names) <= set(pooled.columns)
    assert np.linalg.matrix_rank(ours.x) == len(ours.names) == np.linalg.matrix_rank(pooled)
    np.testing.assert_allclose(ours.x @ np.linalg.lstsq(ours.x, pooled)[0], pooled, atol=1e-9)


@pytest.mark.parametrize(
    ("left", "event", "rows"),
    [
        ("died", "died is yes", TABLE.died == "yes"),
        ("sex", "sex is M", TABLE.sex == "M"),
        ("C(sex, contr.treatment('M'))", "sex is F", TABLE.sex == "F"),
        ("I(stage >= 3)", "stage >= 3", TABLE.stage >= 3),
        ("pupil == 'One'", "pupil == 'One'", TABLE.pupil == "One"),
    ],
)
def test_an_outcome_names_its_event(left: str, event: str, rows: np.ndarray) -> None:
    ours = design(f"{left} ~ age")
    assert ours.event == event
    np.testing.assert_array_equal(ours.outcome, rows)


def test_offsets_add_up_and_have_no_coefficient() -> None:
    ours = design("stage ~ offset(log(crp / 365.25)) + sex + offset(0.5 * age)")
    assert ours.names == ("Intercept", "sex[T.M]")
    np.testing.assert_allclose(ours.offset, np.log(TABLE.crp / 365.25) + TABLE.age / 2)


@pytest.mark.filterwarnings("error")
def test_missing_and_undefined_values_keep_their_rows() -> None:
    table = TABLE.assign(age=TABLE.age.mask(TABLE.index == 0), crp=TABLE.crp * (TABLE.index != 1))
    table.loc[2, ["sex", "died"]] = None
    splines = f"bs(age, knots=[50], degree=1, {BOUNDS}) + cr(age, knots=[50], {BOUNDS})"
    ours = design(f"died ~ I(age > 70) + {splines} + log(crp)*sex", frame_of(table))
    for term, rows in zip(ours.terms.values(), [[], [0], [0], [0], [1], [2], [1, 2]], strict=True):
        for place in term:
            assert np.flatnonzero(~np.isfinite(ours.x[:, place])).tolist() == rows
    assert np.isnan(ours.outcome[2]) and ours.factors["sex"].codes[2] == -1


def test_a_design_says_what_its_columns_mean() -> None:
    pupil = "C(Pupil, contr.treatment('one'), levels=['None'])"
    ours = design(f"y ~ {pupil}*sex + log(crp):sex + I(AGE > 70)", keep_intercept=False)
    assert ours.references == {pupil: "One", "sex": "F"}
    assert ours.labels[:5] == (
        ("pupil", "None"),
        ("pupil", "Both"),
        ("sex", "M"),
        ("AGE > 70", ""),
        ("pupil × sex", "None × M"),
    )
    column, levels, codes = ours.factors[pupil]
    assert column == "pupil" and np.array(levels)[codes].tolist() == TABLE.pupil.tolist()
    assert ours.term_factors["log(crp):sex"] == ("log(crp)", "sex")
    assert ours.is_categorical(f"{pupil}:sex") and not ours.is_categorical("log(crp):sex")


def test_every_cut_through_the_rows_is_listed_for_the_small_cell_rule() -> None:
    terms = f"I(age == 94 or died) + maximum(crp, 30) + bs(y, knots=[40, 41], {BOUNDS})"
    found = design(f"I(stage > 3) ~ {terms}").conditions
    for rows in (
        TABLE.stage > 3,
        TABLE.age == 94,
        (TABLE.age == 94) | (TABLE.died == "yes"),
        TABLE.crp > 30,
        TABLE.y < 40,
        TABLE.y.between(40, 41),
    ):
        assert any(np.array_equal(rows, marked) for marked in found.values())


def test_a_level_or_a_name_may_hold_brackets_and_signs() -> None:
    table = TABLE.assign(band=TABLE.sex.cat.rename_categories(["(60,70]", "it's ~ `x`)"]))
    table = table.assign(**{"a b c": table.crp, "a b": table.age, "class": table.y})
    ours = design(
        'y ~ C(band, contr.treatment("it\'s ~ `x`)")) + I(`a b c`/`a b`) + log(class)',
        frame_of(table),
    )
    assert ours.names[1].endswith("[T.(60,70]]")
    assert ours.names[2:] == ("I(`a b c` / `a b`)", "log(class)")


def test_brackets_that_python_would_drop_stay_in_a_name() -> None:
    ours = design("0 + I((age+y)^2) + I(age+y^2) + I(died and (age > 50 | y > 50))")
    assert ours.names == ("I((age+y)^2)", "I(age + y ^ 2)", "I(died and (age > 50 | y > 50))")
    np.testing.assert_allclose(ours.x.T[:2], [(TABLE.age + TABLE.y) ** 2, TABLE.age + TABLE.y**2])


def test_only_a_frame_without_rows_can_do_without_agreed_knots() -> None:
    text = "y ~ bs(age, df=5) + cr(crp, df=3, constraints='center') + poly(y, 2) + scale(age)"
    assert design(text, without_rows(FRAME)).names == tuple(model_matrix(text, TABLE).rhs.columns)
    formula = parse_formula("y ~ bs(age, df=4)")
    for knots in ([], [1.0, 2.0], [3.0, 2.0, 1.0], [1.0, 2.0, np.inf]):
        constants = {"bs(age, df=4)": {"knots": np.array(knots)}} if knots else {}
        with pytest.raises(Refusal, match="no usable knots"):
            design_of(formula, FRAME, constants)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ agee", "no column 'agee'. The nearest is 'age'"),
        ("y ~ C(pupil, contr.treatment('Two'))", "no level 'Two'.*Both, None, One"),
        ("y ~ C(pupil, levels=['Two'])", "no level 'Two'"),
        ("y ~ log(pupil)", "it is a category"),
        ("y ~ bs(pupil, df=4)", "it is a category"),
        ("y ~ C(age)", "has no levels"),
        ("pupil ~ age", r"as in I\(pupil == 'One'\)"),
        ("y ~ bs(age, df=12)*bs(crp, df=12)*C(stage)", "676 coefficients"),
    ],
)
def test_what_does_not_fit_the_columns_is_refused_without_any_rows(text: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        design(text, without_rows(FRAME))
