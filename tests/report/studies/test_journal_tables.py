import math
from dataclasses import replace

import numpy as np
import patsy
import pytest
import statsmodels.formula.api as smf

from tests.report.studies.made_up import (
    FLOW,
    RECORD,
    description_of,
    estimates_of,
    patients,
    with_fit,
)
from unskew.analyses.estimate import results
from unskew.analyses.flow import FlowChart, FlowStep
from unskew.core.notes import Note
from unskew.privacy.protections import Protections
from unskew.report.studies.coefficients import coefficients_table
from unskew.report.studies.journal import PAGE_ROWS, Line, pasteable, table_of
from unskew.report.studies.methods import methods_paragraph
from unskew.report.studies.numbers import effect_text, p_text
from unskew.report.studies.study import Study
from unskew.report.studies.survival_table import survival_table
from unskew.report.studies.table1 import table1


def rows_of(estimates):
    return {label: cells for label, *cells in coefficients_table(estimates, RECORD).rows}


@pytest.mark.parametrize(
    ("ratios", "text"),
    [
        ((1.31, 0.99, 1.74), "1.31 (0.99 to 1.74)"),
        ((1.0004, 1.0002, 1.0006), "1.0004 (1.0002 to 1.0006)"),
        ((0.85, 0.72, 0.997), "0.850 (0.720 to 0.997)"),
        ((0.004, 0.00031, 0.05), "0.0040 (0.00031 to 0.050)"),
        ((368.2, 169.3, 800.4), "368 (169 to 800)"),
    ],
)
def test_a_ratio_has_the_digits_that_it_needs(ratios, text):
    assert effect_text(*map(math.log, ratios), as_ratio=True) == text


def test_differences_extremes_and_p_values():
    assert effect_text(-0.354, -0.719, 0.0102, as_ratio=False) == "−0.35 (−0.72 to 0.01)"
    assert effect_text(2e-12, 1e-12, 3e-12, as_ratio=False) == "2.00e−12 (1.00e−12 to 3.00e−12)"
    assert effect_text(0, -900, 900, as_ratio=True) == "1.00 (0.00 to ∞)"
    texts = list(map(p_text, (0.00099, 0.001, 0.0456, 0.0996, 0.996, math.nan)))
    assert texts == ["<0.001", "0.001", "0.046", "0.10", ">0.99", "–"]


def test_levels_stand_under_their_term_with_the_reference_and_a_joint_test():
    estimates = estimates_of("I(y > 1) ~ C(stage, Treatment('II'))", np.log([2, 0.5]), [0.5, 0.5])
    table = coefficients_table(estimates, RECORD)
    assert table.title == (
        "Odds ratios for y > 1: logistic regression, with a fixed intercept for each site"
    )
    assert table.rows == [
        ["stage", "", f"{math.exp(-((math.log(2) / 0.5) ** 2)):.2f}"],  # χ² on two degrees
        ["II", "1 (reference)", ""],
        ["I", "2.00 (0.75 to 5.33)", "0.17"],
        ["III", "0.50 (0.19 to 1.33)", "0.17"],
    ]
    assert table.indented == {1, 2, 3} and table.notes[0].startswith(
        "300 participants and 120 events"
    )


@pytest.mark.parametrize(
    ("outcome", "event"),
    [
        ("died", "died = 1"),
        ("C(sex, Treatment('M'))", "sex = F"),
        ("I(stage == 'II')", "stage = 'II'"),
        ("I(stage == 'I' or y > 1)", "stage == 'I' or y > 1"),
    ],
)
def test_the_title_names_the_event(outcome, event):
    title = coefficients_table(estimates_of(f"{outcome} ~ age", [1], [1]), RECORD).title
    assert title.startswith(f"Odds ratios for {event}: logistic regression")


@pytest.mark.parametrize(
    "spline",
    [
        "bs(age, knots=[55, 65], lower_bound=20, upper_bound=99)",
        "cr(age, knots=[55, 65], lower_bound=20, upper_bound=99)",
    ],
)
def test_a_spline_is_shown_by_points_on_statsmodels_curve(spline):
    estimates = estimates_of(f"y ~ {spline}", [], [], "gaussian")
    is_natural = spline.startswith("cr")  # its columns add up to 1, and ours lack the first
    theirs = smf.ols(f"y ~ {spline}{' - 1' * is_natural}", patients()).fit()
    to_ours = np.eye(len(theirs.params))[1:]
    to_ours[:, 0] = -is_natural
    fitted = theirs.t_test(to_ours)
    covariance = to_ours @ theirs.cov_params().to_numpy() @ to_ours.T
    freedom = np.full(len(to_ours), theirs.df_resid)
    found = rows_of(with_fit(estimates, beta=fitted.effect, covariance=covariance, freedom=freedom))
    basis = patsy.dmatrix(f"{spline}{' - 1' * is_natural}", {"age": [55, 65]})
    test = theirs.t_test(np.diff(basis, axis=0))
    assert found["at 55"] == ["0 (reference)", ""]
    assert found["at 65"][0] == effect_text(test.effect[0], *test.conf_int()[0], as_ratio=False)
    assert list(found) == ["age (spline)", "at 20", "at 55", "at 65", "at 99"]


def test_an_overdispersed_poisson_fit_has_quasi_poisson_intervals_beside_it():
    spread = results.Overdispersion(4.0, results.Test(1200, 300, 0.0))
    estimates = with_fit(estimates_of("y ~ dose", [0.5], [0.1], "poisson"), overdispersion=spread)
    assert rows_of(estimates)["dose"] == ["1.65 (1.36 to 2.01)", "<0.001"]
    warned = replace(estimates, notes=[Note("Overdispersed.", "doubt", "overdispersion")])
    assert rows_of(warned)["dose"][2:] == ["1.65 (1.11 to 2.44)", "0.013"]  # t(300) is 1.968


def test_random_intercepts_have_a_median_odds_ratio_or_an_intraclass_correlation():
    logistic = estimates_of("died ~ dose", [-1, 1], [1, 1], site_effect="random")
    assert rows_of(with_fit(logistic, site_sd=1.0))["Median odds ratio"][0] == "2.60"
    linear = estimates_of("y ~ dose", [-1, 1], [1, 1], "gaussian", "random")
    rows = rows_of(with_fit(linear, site_sd=1.0, residual_sd=2.0))
    assert rows["Intraclass correlation"][0] == "0.200"


def test_table_1_reads_as_a_journals():
    (table,) = table1(description_of(["north", "south"]), 5)
    assert table.headers == [
        *("Characteristic", "All\n(n = 100)", "north\n(n = 100)", "south\n(n = 100)", "SMD")
    ]
    assert [[row[0], *row[2:]] for row in table.rows] == [
        ["age, mean (SD)", "−61.2 (10.3)", "–", "0.12"],
        ["Median (IQR)", "61.0 (54.0 to 68.5)", "–", ""],
        ["Missing", "10", "–", ""],
        ["stage, n (%)", "", "", ""],
        ["-1", "75 (75.0)", "–", ""],
        ["III", "25 (25.0)", "–", ""],
    ]
    assert "at most 0.5 for age" in table.notes[-2] and "fewer than 5 people" in table.notes[-1]


def test_many_sites_are_split_into_panels_that_explain_their_own_dashes():
    sites = [f"site {n}" for n in range(31)]
    first, *panels = table1(description_of(sites), 5)
    assert first.headers[1:] == ["All\n(n = 100)", "Largest\nSMD"]
    assert [head.partition("\n")[0] for panel in panels for head in panel.headers[1:]] == sites
    assert max(len(panel.headers) for panel in panels) == 5
    assert [bool(panel.notes) for panel in panels] == [False] * 7 + [True]
    assert len(survival_table(description_of(sites), 5)) == 9


def test_a_long_table_is_cut_between_terms_for_latex():
    lines = [Line(f"row {n}", [str(n)], indented=n % 7 > 0) for n in range(100)]
    latex = pasteable("t", [table_of("Long", ["a", "b"], lines, ["A note."])])["t.tex"]
    pages = [page.split("\\midrule\n")[1] for page in latex.split("\\begin{table}")[1:]]
    assert [page.partition(" &")[0] for page in pages] == ["row 0", "row 35", "row 70"]
    assert max(page.count("\\\\") for page in pages) <= PAGE_ROWS
    assert (latex.count("\\quad row"), latex.count("A note.")) == (85, 1)


def test_the_methods_say_only_what_was_done():
    def methods(flow=FLOW, **record):
        estimates = replace(estimates_of("died ~ age", [1], [1]), flow=flow)
        return methods_paragraph(Study(None, estimates, replace(RECORD, **record)))

    here, masked = methods(), methods(is_simulated=False)
    assert "in one place" in here and "stayed" not in here and "ecure aggregation" not in here
    assert "complete cases, and included 300 participants out of 330" in here
    assert "fewer than 5 people" in here
    assert "records stayed" in masked and "combined by secure aggregation" in masked
    plain = methods(FlowChart(300, [], 300, 300), is_simulated=False, rules=Protections())
    assert "Secure aggregation was not used" in plain and "No small-cell rule" in plain
    assert "complete cases" not in plain
    few = methods(FlowChart(None, [FlowStep([], ["age"], None)], 300, 300))
    assert "300 participants, after excluding those missing age (number withheld)" in few
