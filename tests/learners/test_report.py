"""Coefficients and importance, as the report and the terminal show them."""

import math

import pytest

from tests.learners.tables import TREES, patients, study
from unskew.report.model_tables import Effect, coefficient_table


@pytest.mark.parametrize(
    ("outcome", "measure"),
    [("three", "odds ratio"), ("regression", "coefficient"), ("survival", "hazard ratio")],
)
def test_the_table_has_ratios_where_the_model_is_of_logarithms(outcome, measure, run):
    result = run(**study(outcome), method="glm", param={"l2": 1})
    table = coefficient_table(result.summary)
    age = next(row for row in result.summary.tables["coefficients"] if row["term"] == "age")
    expected = age["estimate"] if outcome == "regression" else math.exp(age["estimate"])
    assert table.headers[1] == measure and table.title in repr(result)
    assert f"For {measure}s and p-values to publish, use unskew estimate" in table.notes[-1]
    assert any("unskew estimate" in note for note in result.summary.notes)
    assert float(table.rows[0][1]) == pytest.approx(expected, abs=0.005)
    assert sum(row[2] == "reference" for row in table.rows) == 2 * (1 + (outcome == "three"))


def test_a_ratio_for_a_small_unit_keeps_its_digits():
    assert Effect("income", 1.000031, 1.000012, 1.00005).cells == [
        "1.000031",
        "1.000012 to 1.000050",
    ]
    assert Effect("stage", 3.4140, 1.5262, 7.637).cells == ["3.41", "1.53 to 7.64"]


@pytest.mark.report
@pytest.mark.parametrize(
    ("options", "axis"),
    [({"method": "glm"}, "with its 95% interval"), (TREES, "share of the gain")],
)
def test_the_page_draws_them_and_keeps_names_as_text(options, axis, run):
    rows = patients().rename(columns={"age": "<b>$age$</b>"})
    page = run(**study("regression", rows), **options, test_fraction=0).report.read_text()
    assert axis in page and "<b>$age" not in page
    assert page.count("&lt;b&gt;$age$&lt;/b&gt;</text>") == 1
