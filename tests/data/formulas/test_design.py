"""Design matrices, against those that formulaic makes by running the formula on pooled rows."""

import numpy as np
import pytest
from formulaic import model_matrix

from tests.data.formulas.frames import frame_of, patients, without_rows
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
