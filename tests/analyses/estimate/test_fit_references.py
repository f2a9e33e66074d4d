"""Fits to real tables, against R and statsmodels, and the exchanges that they take."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.analyses.estimate.fits import errors, prepared
from tests.helpers import REAL_DATA, needed
from unskew.analyses.estimate.fit import fit_model
from unskew.core.notes import NoteKind
from unskew.queries.estimate.newton import Derivatives

TBI = "died_6m ~ age + C(pupil, Treatment('Both')) + hypox"


def table(name):
    path = needed(REAL_DATA / "multisite" / f"{name}.csv")
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


@pytest.mark.parametrize(
    ("site_effect", "estimates", "ses", "log_likelihood"),
    [
        (
            "none",
            [0.03311251, 1.78478084, 0.96124574, 0.46818827],
            [0.00145851, 0.05501057, 0.06708332, 0.05474810],
            -5442.791,
        ),
        (
            "fixed",
            [0.0336245, 1.7348970, 0.9186797, 0.5292071],
            [0.00153476, 0.05785430, 0.06818401, 0.05635041],
            -5330.793,
        ),
    ],
)
def test_logistic_regression_equals_rs(site_effect, estimates, ses, log_likelihood):
    fitted = fit_model(*prepared(table("impact-tbi"), TBI, "binomial", site_effect))
    assert_allclose([fitted.beta[-4:], errors(fitted)[-4:]], [estimates, ses], atol=1e-6, rtol=0)
    assert fitted.log_likelihood == pytest.approx(log_likelihood, abs=5e-4)


@pytest.mark.parametrize(
    ("family", "ses"),
    [("poisson", [0.01256154, 0.01230280]), ("quasipoisson", [0.02247245, 0.02200957])],
)
def test_counts_equal_rs_and_poisson_warns_of_overdispersion(family, ses):
    fitted = fit_model(*prepared(table("azpro-stay"), "los ~ cabg + urgent", family))
    assert_allclose([fitted.beta, errors(fitted)], [[0.9233630, 0.3533281], ses], atol=1e-6, rtol=0)
    assert fitted.overdispersion.dispersion == pytest.approx(3.200479, abs=1e-6)
    doubts = [note for note in fitted.notes if note.kind == NoteKind.DOUBT]
    assert len(doubts) == (family == "poisson")
    assert all("factor of 1.79" in note and "--family quasipoisson" in note for note in doubts)


def test_cox_and_its_test_of_proportional_hazards_equal_rs():
    formula = "~ age + C(sex, Treatment('F')) + C(atrial_fib, Treatment('N'))"
    consortium, model = prepared(table("ist-survival"), formula, "cox")
    fitted = fit_model(consortium, model)
    assert_allclose(fitted.beta, [0.05555919, 0.03012200, 0.52563417], atol=1e-6, rtol=0)
    assert_allclose(errors(fitted), [0.00184765, 0.03263196, 0.03569113], atol=1e-6, rtol=0)
    *by_term, overall = fitted.proportional_hazards.values()
    assert_allclose([test.statistic for test in by_term], [125.807, 1.449, 0.240], atol=5e-4)
    assert overall.freedom == 3 and consortium.cost.round_trips == 4
    assert ["not proportional for 'age' (" in note for note in fitted.notes] == [True]


@pytest.mark.parametrize(
    ("study", "family", "site_effect"),
    [
        ("binary", "binomial", "none"),
        ("regression", "gaussian", "none"),
        ("survival", "cox", "fixed"),
    ],
)
def test_small_studies_equal_statsmodels(study, family, site_effect):
    folder = needed(REAL_DATA / "small-studies")
    truth = json.loads((folder / "reference.json").read_text())[study]
    names = {truth[role]: role for role in ("site", "time", "event") if role in truth}
    rows = pd.read_csv(folder / truth["file"]).rename(columns=names)
    formula = f"{truth.get('label', '')} ~ {' + '.join(truth['coefficients'])}"
    fitted = fit_model(*prepared(rows, formula, family, site_effect))
    assert_allclose(fitted.beta[-4:], list(truth["coefficients"].values()), rtol=1e-6)
    assert_allclose(errors(fitted)[-4:], list(truth["se"].values()), rtol=1e-6)


@pytest.mark.parametrize("site_effect", ["fixed", "none"])
@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("impact-tbi", "died_6m ~ age + motor_score + pupil + ct + hypox + hypots + tsah + edh"),
        ("gusto", "died_30d ~ age + sex + killip + sysbp + pulse + mi_location + treatment"),
        ("eicu-demo", "died ~ age + gender + vent + motor + heartrate + meanbp + creatinine + bun"),
        ("chop-covid", "positive ~ gender + age + pan_day + drive_thru_ind + orderset"),
        ("ist-outcome", "I(outcome_6m == 'dead') ~ age + sex + conscious + atrial_fib + sbp"),
        ("wvs-poverty", "I(poverty == 'too_little') ~ religion + degree + age + gender"),
    ],
)
def test_a_logistic_fit_is_near_after_four_exchanges(name, formula, site_effect, monkeypatch):
    consortium, model = prepared(table(name), formula, "binomial", site_effect)
    asked, ask = [], consortium.ask
    monkeypatch.setattr(consortium, "ask", lambda query: asked.append(query) or ask(query))
    fitted = fit_model(consortium, model)
    # What is known after an exchange is what the next one asks about.
    known = [*(query.beta for query in asked if isinstance(query, Derivatives)), fitted.beta]
    distances = [np.abs((beta - fitted.beta) / errors(fitted)).max() for beta in known]
    assert distances[2] < 0.02 if site_effect == "fixed" else distances[:4][-1] < 0.02
    assert len(asked) <= 5 + (site_effect == "none")
