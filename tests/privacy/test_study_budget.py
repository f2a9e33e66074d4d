"""At real sites, --epsilon is the total of all a comparison's runs."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest

from tests.privacy.in_process import Study
from unskew.comparison.plan import plan
from unskew.core.errors import InputError
from unskew.options.compare import CompareConfig
from unskew.privacy.ledger import PrivacyLedger
from unskew.report.pages import publish
from unskew.runs.inputs import Inputs

# Whole batches, so that the accountant has little to do.
OPTIONS = {"label": "ill", "model": "logreg", "rounds": 2, "batch_size": 200, "epsilon": 1}


@pytest.fixture
def files(tmp_path):
    rng = np.random.default_rng(0)
    for name in "abc":
        age = rng.uniform(30, 90, 150)
        frame = pd.DataFrame({"age": age, "ill": np.where(age > 60, "yes", "no")})
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    return [tmp_path / f"{name}.csv" for name in "abc"]


@pytest.fixture
def options(tmp_path):
    text = 'classes = ["no", "yes"]\nspent = 0.5\n[columns]\nage = {low = 20, high = 100}'
    (tmp_path / "schema.toml").write_text(text)
    return OPTIONS | {"schema": str(tmp_path / "schema.toml")}


def planned(files, options):
    config = CompareConfig.of({"data": list(map(str, files)), "methods": "local,fedavg"} | options)
    return plan(config, Inputs(config, {})).runs


def test_real_sites_get_one_split_and_simulated_ones_keep_their_folds(files, options):
    assert {run.split for run in planned(files, options | {"engine": "sites"})} == {(0, None)}
    simulated = planned(files, options)
    assert len({run.split for run in simulated}) == 5
    assert {run.config["epsilon"] for run in simulated} == {1}


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"schema": None}, "unskew statistics"), ({"epsilon": "1,2"}, "one value")],
)
def test_a_study_that_could_not_keep_its_total_is_refused(files, options, change, reason):
    with pytest.raises(InputError, match=reason):
        planned(files, options | {"engine": "sites"} | change)


def test_runs_share_the_total_and_each_site_judges_every_setting(tmp_path, files, options):
    study = Study(tmp_path, None, files=files, max_epsilon=1, require_noise=True)
    options |= {"methods": "local,fedavg", "baseline": "local", "lr": "0.1,1", "seeds": "0,1"}
    result = study.serve(**options)
    spent = PrivacyLedger(study.state("a")).epsilon()
    assert 0.99 <= spent <= 1
    # Four runs have twice the noise of one, σ = 7.462, which by itself gives ε = 0.47.
    shares = [run.config["epsilon"] for run in result.summary.runs if run.role == "federated"]
    assert shares == pytest.approx([0.47] * 4, abs=0.007)

    total = np.ceil(spent * 1000) / 1000
    publish(result.folder)
    page = (result.folder / "report.html").read_text()
    for text in (page, (result.folder / "summary.json").read_text()):
        assert f"this study spends ε = {total:g}" in text and f"at most ε = {total + 0.5:g}" in text
    assert "ranks no method" in page and "Ranking" not in page and "withheld –" not in page
    review = json.loads((study.state("a") / "verdict.json").read_text())
    assert [v["method"] for v in review["verdicts"]] == ["fedavg (lr=0.1)", "fedavg (lr=1.0)"]
    assert review["advice"]["use"]

    configs = [path.read_text() for path in result.folder.glob("advised-*.toml")]
    assert {(c["lr"], c["epsilon"]) for c in map(tomllib.loads, configs)} == {(0.1, 1), (1, 1)}
    assert all(text.startswith("# Serving this file starts a new study") for text in configs)


def test_a_finished_study_spends_no_more_unless_its_total_is_raised(tmp_path, files, options):
    study = Study(tmp_path, None, files=files, max_epsilon=9, require_noise=True)
    options |= {"methods": "local,fedavg", "baseline": "local"}
    study.serve(**options)
    study.serve(**options)
    with pytest.raises(InputError, match="would spend 1.4.*beyond its --epsilon 1"):
        study.serve(**options | {"methods": "local,fedavg,fedprox"})
    assert 0.999 < PrivacyLedger(study.state("a")).epsilon() <= 1
    study.serve(**options | {"methods": "local,fedavg,fedprox", "epsilon": 1.5})
    assert 1.4 < PrivacyLedger(study.state("a")).epsilon() <= 1.5


def test_a_single_run_reports_its_total_with_the_statistics(tmp_path, files, options):
    study = Study(tmp_path, None, files=files, max_epsilon=1, require_noise=True)
    publish(folder := study.serve(**options, method="fedavg").folder)
    assert "Together that is at most ε = 1.5" in (folder / "report.html").read_text()
