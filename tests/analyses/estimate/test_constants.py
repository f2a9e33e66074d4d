"""Knots and centres from sums over sites, against formulaic on the pooled rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

from tests.analyses.consortia import consortium_of
from tests.data.formulas.frames import frame_of, patients
from tests.privacy.in_process import Study
from unskew.analyses.estimate.constants import agree_on_constants, constants_in_words
from unskew.core.codec import decode, encode
from unskew.core.errors import InputError
from unskew.queries.estimate.model import Model
from unskew.queries.selection import Selection

T = patients(600)[["y", "age", "crp", "stage", "admitted"]].assign(site=list("aaabbc") * 100)
T = T.assign(year=2010 + T.stage * 2 + (T.age > 50), rare=(T.index < 3) * 1, same=7.5)
FRAME = frame_of(T.drop(columns="site"))


def agreed(formula, table=T, where="", **rules):
    consortium, variables = consortium_of(table, **rules)
    model = Model(Selection(variables, where), formula, "gaussian", "none")
    constants = decode(encode(agree_on_constants(consortium, model)))
    return replace(model, constants=constants), consortium.cost.round_trips


@pytest.mark.parametrize("masks", [True, False])
def test_centres_and_polynomials_are_those_of_the_pooled_rows(masks):
    formula = (
        "scale(y) ~ center(age) + I(center(age)**2) + standardize(np.log(crp)) + poly(year, 4) "
        "+ scale(crp, center=False) + poly(crp, degree=2)"
    )
    model, exchanges = agreed(formula, masks=masks)
    outcome, x = model_matrix(formula, T)
    design = model.design(FRAME)
    assert design.names == tuple(x.columns) and exchanges == 3
    np.testing.assert_allclose(design.x, x, atol=1e-9)
    np.testing.assert_allclose(design.outcome, outcome.iloc[:, 0], atol=1e-9)


@pytest.mark.parametrize("masks", [True, False])
def test_knots_are_rounded_quantiles_and_the_bounds_are_no_extremes(masks):
    model, _ = agreed("y ~ bs(crp, df=6) + cr(admitted, df=3)", masks=masks)
    knots = model.constants["bs(crp, df=6)"]["knots"]
    np.testing.assert_allclose(knots[1:-1], T.crp.quantile([0.25, 0.5, 0.75]), rtol=0.03)
    assert min((T.crp < knots[0]).sum(), (T.crp > knots[-1]).sum()) >= 4
    assert (knots == knots.round(2)).all()
    words = constants_in_words(model.constants)
    assert f"bs(crp, df=6) had knots at {knots[1]:g}, {knots[2]:g} and {knots[3]:g}," in words
    assert "cr(admitted, df=3) had a knot at 2020-09-2" in words


@pytest.mark.parametrize("knots", ["[40, 60]", "[18.5, 93.5]"])
def test_a_b_spline_spans_what_it_does_between_the_true_extremes(knots):
    formula = f"y ~ bs(age, knots={knots})"
    ours, pooled = agreed(formula)[0].design(FRAME).x, model_matrix(formula, T).rhs.to_numpy()
    assert ours.shape == pooled.shape
    np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, pooled)[0], pooled, atol=1e-8)


def test_only_what_the_formula_leaves_open_costs_exchanges():
    assert agreed("y ~ bs(age, knots=[50], lower_bound=0, upper_bound=99) + log(crp)")[1] == 0
    assert agreed("y ~ center(age)")[1] == 2


@pytest.mark.parametrize("masks", [True, False])
def test_missing_values_and_a_site_without_rows_are_left_out(masks):
    table = T.assign(crp=T.crp.mask(T.age > 80), y=T.y.mask(T.site == "c", 0))
    model, _ = agreed("y ~ center(crp) + poly(crp, 2) + bs(crp, df=4)", table, "y > 0", masks=masks)
    centre = model.constants["center(crp)"]["centre"]
    np.testing.assert_allclose(centre, table.crp[table.y > 0].mean())


@pytest.mark.parametrize(
    "term",
    ["center(y * rare)", "scale(y * sqrt(2.5 - 1000 * crp / 99))", "center(maximum(y, 62.5))"],
)
def test_no_mean_leaves_that_rests_on_a_few_people(term):
    table = T.assign(crp=T.crp.clip(0.3).mask(T.index == 0, 0.1), y=T.y.clip(None, 62) + T.rare)
    table.loc[0, "y"] = 70
    consortium, variables = consortium_of(table)
    model = Model(Selection(variables), f"age ~ {term}", "gaussian", "none")
    with pytest.raises(InputError, match="fewer than 5 people"):
        agree_on_constants(consortium, model)
    assert [release.name for release in consortium.releases] == ["people behind centres"]
    with pytest.raises(InputError, match="its unmasked sums would show"):
        agreed(f"age ~ {term}", table, masks=False)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("scale(same)", "everybody has the same value"),
        ("poly(stage, 4)", "too few different values"),
        ("bs(stage, df=9)", "Lower df"),
        ("bs(age, df=5, lower_bound=80)", "between its bounds"),
    ],
)
def test_a_column_with_too_few_values_is_refused(term, message):
    with pytest.raises(InputError, match=message):
        agreed(f"y ~ {term}")


def test_real_sites_under_masks_give_the_pooled_fit(tmp_path):
    formula = "y ~ poly(crp, 2) + scale(stage) + bs(age, knots=[50])"
    files = [tmp_path / f"own-{site}.csv" for site in "abc"]
    for site, file in zip("abc", files, strict=True):
        T.loc[T.site == site, ["y", "crp", "stage", "age"]].to_csv(file, index=False)
    study = Study(tmp_path, [10] * 3, files=files)
    study.serve(formula=formula, site_effect="none")
    fitted = pd.read_csv(tmp_path / "out" / "coefficients.csv").estimate
    outcome, x = model_matrix(formula, T)
    np.testing.assert_allclose(fitted[1:4], np.linalg.lstsq(x, outcome)[0][1:4, 0], rtol=1e-6)
    assert not study.released() & {"centres", "power sums", "histograms for knots"}
