"""A trial that randomised eight practices keeps its treatment, and one of eight patients does not."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import unskew

EXACT = {"method": "glm", "param": {"l2": 0}, "test_fraction": 0, "workers": 1, "quiet": True}


def coefficients(group, arms, out):
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(8), 20)
    rows = pd.DataFrame({group: unit, "site": unit // 4, "arm": np.take(arms, unit % 2)})
    rows["age"] = rng.normal(60, 9, len(rows)).round(1)
    rows["score"] = rng.normal(size=8)[unit] + rng.normal(size=len(rows))
    roles = {"site": "site", "group": group, "label": "score", "outcome": "regression"}
    result = unskew.run(data=rows, **roles, **EXACT, out=out)
    table = pd.read_csv(result.folder / "coefficients.csv").dropna(subset="estimate")
    return rows, table[table.term.str.startswith("arm")].dropna(subset="low")


@pytest.mark.parametrize(("group", "arms"), [("GP Practice", [0, 1]), ("school_id", ["a", "b"])])
def test_clusters_give_the_interval_of_statsmodels(group, arms, tmp_path):
    rows, terms = coefficients(group, arms, tmp_path)
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": rows[group]}, "use_t": True}
    expected = smf.ols("score ~ C(arm) + age", rows).fit(**clusters).conf_int().iloc[1]
    assert terms[["low", "high"]].to_numpy().tolist() == [pytest.approx(list(expected), abs=1e-5)]


@pytest.mark.parametrize("group", ["patient", "hospital_number", "g"])
def test_any_other_group_is_one_person(group, tmp_path):
    assert coefficients(group, [0, 1], tmp_path)[1].empty
