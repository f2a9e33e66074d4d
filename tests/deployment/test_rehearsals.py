"""`unskew rehearse` at the default protections. Each of its sites starts Python afresh."""

import json

import pandas as pd
import pytest
import torch

import unskew
from tests.helpers import command
from tests.tables import patients
from unskew.api.serve import rehearse

pytestmark = pytest.mark.slow
QUICK = {"model": "logreg", "rounds": 1, "quiet": True}


def write_files(folder, **how):
    files = [folder / f"{name}.csv" for name in "abc"]
    for seed, file in enumerate(files):
        patients(100, seed).to_csv(file, index=False, **how)
    return files


def test_it_plays_out_a_simulated_partition(run, tmp_path):
    simulated = run(partition="dirichlet:0.5+noise:0.1", clients=2, method="fedprox", rounds=2)
    done = command("rehearse", simulated.folder / "config.toml", "--out", tmp_path / "played")
    assert done.returncode == 0, done.stderr
    played = json.loads((tmp_path / "played/summary.json").read_text())
    assert played["test"]["loss"] == pytest.approx(simulated.test.loss, abs=1e-5)
    assert played["cost"] == simulated.cost.model_dump()
    assert len(list(tmp_path.glob("played-sites/states/*/audit.jsonl"))) == 2


def test_a_partitions_tiny_clients_are_not_refused(run, tmp_path):
    patients(15, 0).drop(columns="city").to_csv(file := tmp_path / "few.csv", index=False)
    options = {"data": file, "label": "disease", "partition": "iid", "clients": 3, "min_size": 1}
    options |= QUICK | {"method": "fedavg"}
    played = rehearse(out=tmp_path / "played", **options)
    assert played.summary.privacy.secure_aggregation
    torch.testing.assert_close(played.state_dict(), run(**options).state_dict(), rtol=0, atol=1e-5)
    assert played.test.loss is None  # as real sites would, each keeps the score of its one test row


def test_its_sites_are_told_the_layout_of_their_files(run, tmp_path):
    options = {"data": write_files(tmp_path, header=False, sep="|"), "separator": "|"}
    options |= QUICK | {"columns": list(patients(5, 0)), "label": "disease", "method": "fedavg"}
    played, simulated = rehearse(out=tmp_path / "played", **options), run(**options)
    assert played.summary.privacy.secure_aggregation
    assert played.test.loss == pytest.approx(simulated.test.loss, abs=1e-5)


def test_its_sites_accept_stratify_and_take_the_word_on_what_is_a_category(run, tmp_path):
    for file in (files := write_files(tmp_path)):
        pd.read_csv(file).assign(patient_id=[f"p{n // 10}" for n in range(100)]).to_csv(
            file, index=False
        )
    options = QUICK | {"data": files, "label": "disease", "method": "stratify"}
    options["categorical"] = "patient_id"
    played = rehearse(out=tmp_path / "played", **options)
    assert played.test.loss == pytest.approx(run(**options).test.loss, abs=1e-5)


def test_its_diagnosis_is_that_of_the_simulation(tmp_path):
    options = {"data": write_files(tmp_path), "label": "disease", "quiet": True}
    played = rehearse(diagnose=True, out=tmp_path / "played", **options)
    assert played.label_skew == unskew.diagnose(out=tmp_path / "simulated", **options).label_skew
