from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from tests.report.studies.made_up import RECORD, description_of, estimates_of, patients, with_fit
from unskew.api.study_results import EstimateResult
from unskew.core.errors import InputError
from unskew.report.studies.study import Study

TERMS = "age + stage * sex + dose"


def result_of(estimates, description=None):
    return EstimateResult(Path("out"), Study(description, estimates, RECORD))


@pytest.fixture(scope="module", params=["gaussian", "binomial"])
def fits(request):
    """Our result around statsmodels' estimates and covariance, and statsmodels' own."""
    is_linear = request.param == "gaussian"
    formula = f"{'y' if is_linear else 'died'} ~ {TERMS}"
    model = (smf.ols if is_linear else smf.logit)(formula, patients())
    theirs = model.fit() if is_linear else model.fit(disp=0)
    estimates = estimates_of(formula, [], [], request.param, "none")
    names = list(estimates.design.names)
    estimates = with_fit(
        estimates,
        beta=theirs.params[names].to_numpy(),
        covariance=theirs.cov_params().loc[names, names].to_numpy(),
        freedom=np.full(len(names), theirs.df_resid if is_linear else np.inf),
    )
    return result_of(estimates), theirs


def test_errors_intervals_and_p_values_are_those_of_statsmodels(fits):
    ours, theirs = fits
    names = ours.params.index
    for figure in ("bse", "tvalues", "pvalues"):
        pd.testing.assert_series_equal(getattr(ours, figure), getattr(theirs, figure)[names])
    for alpha in (0.05, 0.001):
        pd.testing.assert_frame_equal(ours.conf_int(alpha), theirs.conf_int(alpha).loc[names])
    pd.testing.assert_frame_equal(ours.cov_params(), theirs.cov_params().loc[names, names])


@pytest.mark.parametrize("use_f", [None, False])
@pytest.mark.parametrize(
    ("given", "as_theirs"),
    [
        ("age", None),
        ("stage", "stage[T.II] = 0, stage[T.III] = 0"),
        (["dose", "stage:sex"], "dose, stage[T.II]:sex[T.M], stage[T.III]:sex[T.M]"),
        ("stage[T.II] = stage[T.III], dose = 0", None),
        ("stage[T.II] = stage[T.III] = 0.1", None),
        ("10 * age - (dose + sex[T.M]) / 2 = -0.2", None),
        ("sex[T.M] + stage[T.III]:sex[T.M]", None),
        ("age = 0.01, 2 * age = 0.02", "age = 0.01"),
    ],
)
def test_wald_tests_are_those_of_statsmodels(fits, given, as_theirs, use_f):
    ours, theirs = fits
    found = ours.wald_test(given, use_f=use_f, scalar=True)
    right = theirs.wald_test(as_theirs or given, use_f=use_f, scalar=True)
    assert_allclose((found.statistic, found.pvalue), (right.statistic, right.pvalue), rtol=1e-8)
    assert found.distribution == right.distribution
    if right.distribution == "F":
        assert (found.df_num, found.df_denom) == (right.df_num, right.df_denom)


def test_a_matrix_and_the_terms_are_tested_as_in_statsmodels(fits):
    ours, theirs = fits
    matrix = pd.DataFrame(np.random.default_rng(1).normal(size=(2, 8)), columns=ours.params.index)
    right = theirs.wald_test((matrix[theirs.params.index].to_numpy(), [1, 2]), scalar=True)
    for found in (ours.wald_test((matrix.to_numpy(), [1, 2])), ours.wald_test(matrix, [1, 2])):
        assert_allclose(found.statistic, right.statistic)
    table, right = ours.wald_test_terms().table, theirs.wald_test_terms(scalar=True).table
    columns = ["statistic", "pvalue", "df_constraint"]
    assert_allclose(table[columns], right.loc[table.index, columns].astype(float))
    assert list(ours.wald_test_terms(skip_single=True).table.index) == ["stage", "stage:sex"]


def test_names_with_commas_and_signs_can_be_tested():
    estimates = estimates_of(
        "died ~ C(stage, Treatment('II')) + I(age >= 65)", [1, 3, 2], [1, 1, 1]
    )
    first, second, old = estimates.design.names
    assert result_of(estimates).wald_test(f"{first} = {second}, {old} = 0").statistic == (
        pytest.approx(2**2 / 2 + 2**2)
    )


@pytest.mark.parametrize(
    "given",
    [
        "weight",
        "age * dose",
        "age / 0",
        "1 = 1",
        "",
        [],
        "age = 1, age = 2",
        "(" * 500 + "age" + ")" * 500,
        "open('ran', 'w')",
        np.ones((1, 3)),
        (np.eye(8)[:2], [1, 2, 3]),
        None,
    ],
    ids=lambda given: str(given)[:20],
)
def test_a_bad_hypothesis_is_refused_and_never_run(fits, given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        fits[0].wald_test(given)
    assert not any(tmp_path.iterdir())


def test_more_constraints_than_the_clusters_support_have_no_test():
    estimates = with_fit(estimates_of("died ~ stage", [1, 2], [1, 1]), clusters=2)
    assert np.isnan(result_of(estimates).wald_test("stage").pvalue)
    assert result_of(estimates).wald_test("stage[T.II]").statistic == 1


def test_a_result_prints_briefly_for_thirty_sites_and_holds_its_description():
    description = description_of([f"site {n}" for n in range(30)])
    estimates = replace(estimates_of("died ~ age", [0.1], [0.01]), notes=["Mind this."])
    result = result_of(estimates, description)
    lines = str(result).splitlines()
    assert len(lines) < 60 and max(len(line) for line in lines if "   " in line) < 80
    assert lines[-3:] == ["Note: Mind this.", "", f"Report: {Path('out', 'report.html')}"]
    assert "<td>1.11 (1.08 to 1.13)</td>" in result._repr_html_()
    table = result.description.table1.set_index(["column", "level", "group"])
    assert table["mean"]["age", "", "all"] == -61.234 and np.isnan(table.n["age", "", "site 29"])
    assert result.description.survival.survival.tolist()[:2] == [0.9, 0.8]
