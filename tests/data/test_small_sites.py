"""What is common over all the sites, though rare at each, reaches the model or a note."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.privacy.in_process import Study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
GLM = {"label": "y", "outcome": "regression", "method": "glm", "param": {"l2": 0}}
GLM |= {"test_fraction": 0}


def wards(levels, sites):
    """Each site has twelve rows, and no more than two of them in one ward."""
    rng = np.random.default_rng(0)
    code = np.concatenate([rng.permutation(np.arange(2 * levels) // 2)[:12] for _ in range(sites)])
    rows = pd.DataFrame({"site": np.arange(sites).repeat(12), "ward": [f"w{n}" for n in code]})
    return rows.assign(dose=rng.normal(size=len(rows)), y=code + 0.01 * rng.normal(size=len(rows)))


def features(result):
    return {feature["name"]: feature for feature in result.summary.inputs["features"]}


@pytest.mark.parametrize("levels", [12, 30], ids=["rare", "like an identifier"])
def test_a_simulation_counts_people_over_all_its_sites(levels, run):
    rows = wards(levels, 40)
    rows["implant"], rows["lab"] = 9.0 * (rows.index % 12 == 0), rows.dose.shift(1, fill_value=0)
    rows.loc[rows.index % 12 == 1, "lab"] = np.nan
    rows.loc[rows.index[:48:12], "ward"] = "Zqrare"
    result = run(data=rows, site="site", **GLM)
    used = features(result)
    assert set(used["ward"]["categories"]) == {f"w{n}" for n in range(levels)}
    assert used["implant"]["mean"] == approx(0.75) and used["lab"]["marks_missing"]
    assert not any("identifier" in note or "left out" in note for note in result.summary.notes)


def test_a_name_that_one_site_takes_for_a_persons_is_not_pooled(run):
    rows = wards(6, 34).drop(columns="ward")[:400]
    names = [f"Zq{letter} Madeup" for letter in "abcdefghijklmnop" for _ in range(5)]
    rows = rows.assign(site=np.arange(400) >= 80, seen=names + ["alone", "escorted"] * 160)
    assert set(features(run(data=rows, site="site", **GLM))["seen"]["categories"]) == {
        "alone",
        "escorted",
    }


def test_real_sites_say_what_they_cannot_name_and_a_codebook_keeps_it(tmp_path):
    rows = wards(6, 6).assign(site=np.arange(72) // 24)
    rows.loc[rows.index[:24], "ward"] = "w0"
    for name, own in rows.groupby("site"):
        own.drop(columns="site").to_csv(tmp_path / f"{name}.csv", index=False)
    study = Study(tmp_path, None, files=sorted(tmp_path.glob("*.csv")))
    result = study.serve("unnamed", **GLM)
    note = next(note for note in result.summary.notes if note.startswith("At 2 of 3 sites"))
    assert features(result)["ward"]["categories"] == ["w0"]
    assert "'ward'" in note and "codebook" in note and note.kind == "doubt"
    levels = [f"w{n}" for n in range(6)]
    codebook = tmp_path / "codebook.toml"
    codebook.write_text(f"label = {{low = -1, high = 6}}\ncolumns.ward = {{categories = {levels}}}")
    table = study.serve("listed", schema=codebook, **GLM).summary.tables["coefficients"]
    assert [row["term"] for row in table[1:]] == [f"ward={level}" for level in levels]
    assert all(row["se"] for row in table[2:])


def test_glm_says_how_many_rows_are_other_where_each_site_names_its_own(run):
    rows = wards(12, 10).assign(site=np.arange(120) // 24)
    rows.loc[rows.index % 2 == 0, "ward"] = "common"
    notes = run(data=rows, site="site", min_cell=0, **GLM).summary.notes
    assert any("'ward', 50% of the training rows" in note and "--schema" in note for note in notes)
