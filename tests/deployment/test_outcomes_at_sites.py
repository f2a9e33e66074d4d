"""Regression and survival across real processes."""

from contextlib import closing

import pytest

import unskew
from tests.outcomes.studies import REGRESSION, STUDIES, patients
from tests.processes import NO_RULES, Network
from unskew.api.serve import serve


@pytest.fixture
def sites(tmp_path):
    """The last has one test row, and so no R² or C-index of its own."""
    with closing(Network(tmp_path, None, "ab", NO_RULES)) as network:
        network.files = [tmp_path / f"{name}.csv" for name in "ab"]
        for file, (_, rows) in zip(network.files, patients((120, 6)).groupby("site"), strict=True):
            rows.drop(columns="site").to_csv(file, index=False)
        yield network


@pytest.mark.parametrize("kind", STUDIES)
def test_real_sites_get_the_scores_and_verdicts_of_the_simulation(kind, sites, tmp_path):
    joined = [sites.join(name, data=tmp_path / f"{name}.csv", models=[]) for name in "ab"]
    study = STUDIES[kind] | {"methods": "local,fedavg", "rounds": 2, "folds": 1, "seeds": 0}
    study |= {"param": ["local.min_steps=4"], "min_cell": 0, "quiet": True}
    served = serve(out=tmp_path / "served", **sites.place, **study)
    simulated = unskew.compare(data=sites.files, out=tmp_path / "sim", workers=1, **study)
    for ours, theirs in zip(served.ranking, simulated.ranking, strict=True):
        assert None not in ours.scores.values()
        assert ours.scores == pytest.approx(theirs.scores, rel=1e-4)
    assert served.verdicts[0].gain is not None
    for ours, theirs in zip(served.verdicts, simulated.verdicts, strict=True):
        for key, value in theirs.model_dump().items():
            expected = pytest.approx(value, rel=1e-3) if isinstance(value, float) else value
            assert getattr(ours, key) == expected, key
    assert [site.status() for site in joined] == [0, 0]


def test_real_sites_get_the_diagnosis_of_the_simulation(sites, tmp_path):
    for name in "ab":
        sites.join(name, data=tmp_path / f"{name}.csv", models=[])
    study = REGRESSION | {"min_cell": 0, "quiet": True}
    served = serve(diagnose=True, out=tmp_path / "served", **sites.place, **study)
    simulated = unskew.diagnose(data=sites.files, out=tmp_path / "sim", **study)
    assert served.sites == simulated.sites and served.label_skew == simulated.label_skew


def test_a_site_that_hides_its_classes_does_not_tell_their_mean(sites, tmp_path):
    for name in "ab":
        sites.join(name, "--classes", "0,1", data=tmp_path / f"{name}.csv", models=[])
    study = REGRESSION | {"label": "died", "drop": None, "rounds": 1, "quiet": True}
    with pytest.raises(unskew.InputError, match="joined with --classes"):
        serve(out=tmp_path / "served", **sites.place, **study)
