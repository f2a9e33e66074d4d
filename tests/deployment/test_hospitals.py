"""Four hospitals' files, each seen by its own process alone."""

import json
from contextlib import closing
from pathlib import Path

import pytest

import unskew
from tests.helpers import REAL_DATA, command, needed
from tests.processes import Network
from unskew.api.serve import serve
from unskew.comparison.chosen_model import load_trained
from unskew.report.clinical import risks_by_method
from unskew.report.findings import read_findings

HOSPITALS = ["cleveland", "hungarian", "switzerland", "va"]
STUDY = {"label": "14", "label_above": 0, "methods": "local,fedavg", "rounds": 4, "folds": 2}


@pytest.fixture
def hospitals(tmp_path):
    folder = needed(REAL_DATA / "heart-disease")
    with closing(Network(tmp_path, None, HOSPITALS)) as network:
        network.files = [tmp_path / f"{name}.csv" for name in HOSPITALS]
        for name, file in zip(HOSPITALS, network.files, strict=True):
            file.write_bytes((folder / f"processed.{name}.data").read_bytes())
        yield network


def join_all(hospitals, *more):
    pairs = zip(HOSPITALS, hospitals.files, strict=True)
    return [hospitals.join(name, *more, data=file, models=[]) for name, file in pairs]


def test_they_get_the_verdicts_of_the_simulation_and_a_model_each(hospitals, tmp_path):
    sites = join_all(hospitals)
    served = serve(out=tmp_path / "served", quiet=True, **hospitals.place, **STUDY)
    simulated = unskew.compare(data=hospitals.files, out=tmp_path / "sim", quiet=True, **STUDY)
    assert [verdict.site for verdict in served.verdicts] == HOSPITALS
    for ours, theirs in zip(served.verdicts, simulated.verdicts, strict=True):
        assert ours.model_dump() == pytest.approx(theirs.model_dump(), abs=1e-3)
    summed, pooled = (
        risks_by_method(*read_findings(r.folder, r.summary)) for r in (served, simulated)
    )
    assert summed["fedavg"].net_benefit() == pytest.approx(pooled["fedavg"].net_benefit(), abs=0.01)
    assert [site.status() for site in sites] == [0] * 4
    assert [entry.use for entry in served.advice] == [entry.use for entry in simulated.advice]
    for site, verdict, advice in zip(sites, served.verdicts, served.advice, strict=True):
        state = Path(site.said.splitlines()[-1]).parents[1]
        own = json.loads((state / "verdict.json").read_text())
        assert (own["verdicts"], own["advice"]) == ([verdict.model_dump()], advice.model_dump())
        assert f"Advice for {verdict.site}" in site.said
        assert f"{verdict.alone:.1%}" in (state / "report.html").read_text(encoding="utf-8")
        used = load_trained(state, None).file.parent.name
        assert used.startswith("best" if advice.use == "alone" else "fedavg")
    own_model = sites[0].said.splitlines()[-1]
    with pytest.warns(UserWarning, match="columns"):  # the file has no header
        predicted = unskew.load(own_model).predict(hospitals.files[0])
    assert set(predicted) == {"up to 0", "above 0"}


def test_sites_can_keep_their_labels_from_the_coordinator(hospitals, tmp_path):
    join_all(hospitals, "--classes", "up to 0,above 0", "--label", 14, "--label-above", 0)
    options = {"method": "stratify", "rounds": 1, "quiet": True}
    served = serve(out=tmp_path / "served", **hospitals.place, **options)
    assert [site.label_counts for site in served.sites] == [[0, 0]] * 4
    options |= {"data": hospitals.files, "label": "14", "label_above": 0, "out": tmp_path / "sim"}
    assert served.test.loss == pytest.approx(unskew.run(**options).test.loss, abs=1e-5)


def test_a_rehearsal_plays_out_a_simulated_partition(run, tmp_path):
    simulated = run(partition="dirichlet:0.5+noise:0.1", clients=2, method="fedprox", rounds=2)
    done = command("rehearse", simulated.folder / "config.toml", "--out", tmp_path / "played")
    assert done.returncode == 0, done.stderr
    played = json.loads((tmp_path / "played/summary.json").read_text())
    assert played["test"]["loss"] == pytest.approx(simulated.test.loss, abs=1e-5)
    assert played["cost"] == simulated.cost.model_dump()
    assert len(list(tmp_path.glob("played-sites/states/*/audit.jsonl"))) == 2
