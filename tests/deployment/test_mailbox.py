"""Studies of every kind by files, from the first request to the closing notice."""

import re
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg
from typer.testing import CliRunner

import unskew
from tests.analyses.trial import CODEBOOK, at_real_sites, trial
from tests.deployment.carried import Consortium, contents, outcome_of
from tests.helpers import REAL_DATA, needed
from tests.processes import Network
from unskew.api.statistics import statistics
from unskew.certificates.bundle import Bundle, Roster
from unskew.certificates.changes import CertificateChanges, certify
from unskew.cli.app import conclude
from unskew.cli.main import app
from unskew.executors.hardware import threads_restored

STROKE_CODEBOOK = """
[columns]
age = {low = 16, high = 110}
sbp = {low = 60, high = 300}
sex = {categories = ["F", "M"]}
conscious = {categories = ["F", "D", "U"]}
rx_aspirin = {categories = ["N", "Y"]}
"""
STROKE_PLAN = {
    "describe": True,
    "by": "rx_aspirin",
    "formula": "age + sbp + sex + conscious + rx_aspirin",
    "time": "time",
    "event": "event",
}
CODED = ["site", "age", "sex", "stage", "treated", "died"]
WITH_CLASSES = {"label": "died", "codebook": f'classes = ["0", "1"]\n{CODEBOOK}'}
RUN = {"label": "died", "codebook": None}


class NextYear(datetime):
    now = staticmethod(lambda zone: datetime.now(UTC) + timedelta(400))


@pytest.fixture
def study(tmp_path):
    return Consortium(tmp_path)


@pytest.fixture
def _without_reports(monkeypatch):
    for name in ("publish", "publish_briefly"):
        monkeypatch.setattr(f"unskew.api.launch.{name}", lambda folder: None)


def subfolder(parent, name):
    (parent / name).mkdir()
    return parent / name


@pytest.mark.slow
def test_five_countries_finish_in_six_exchanges_by_files_or_mixed(tmp_path):
    table = pd.read_csv(needed(REAL_DATA / "multisite/ist-survival.csv"))
    table = table[table.site.isin(["UK", "ITAL", "SWIT", "POLA", "NETH"])]
    table = table[["site", "age", "sbp", "sex", "conscious", "rx_aspirin", "time", "event"]]
    alone = Consortium(subfolder(tmp_path, "alone"), table, STROKE_CODEBOOK, False, **STROKE_PLAN)
    result = alone.finish()
    assert result.study.record.rules.masks and alone.exchanges <= 6
    terms = pd.get_dummies(table, columns=["sex", "conscious", "rx_aspirin"], dtype=float)
    terms = terms[["age", "sbp", "sex_M", "conscious_D", "conscious_U", "rx_aspirin_Y"]]
    pooled = PHReg(table.time, terms, table.event, strata=table.site, ties="efron").fit()
    np.testing.assert_allclose(result.params, pooled.params, atol=1e-5)

    with closing(Network(subfolder(tmp_path, "processes"), None, "x")) as network:
        mixed = Consortium(subfolder(tmp_path, "mixed"), table, STROKE_CODEBOOK, **STROKE_PLAN)

        def join(name, *place):
            own = "--certs", mixed.certs / name, "--state", mixed.state(name), "--yes"
            return network.start("join", *place, *own, "--data", mixed.folder / f"{name}.csv")

        connected = [join(name, network.address) for name in mixed.names[:3]]
        for site in connected:
            site.wait_for("Waiting for the coordinator")
        assert mixed.serve().status == 75  # which opens no port
        mixed.answer_all(mixed.names[3:4])
        assert join(mixed.names[4], "--mailbox", mixed.mailbox).status() == 0
        while (served := mixed.serve(listen=network.address)).status == 75:
            assert "waiting for SWIT, UK since" in served.said
            mixed.answer_all(mixed.names[3:])
        assert [served.status, *(site.status() for site in connected)] == [0] * 4
        assert network.start("resume", mixed.out).status() == 0
    for name in ("coefficients.csv", "table1.csv", "survival.csv"):
        assert (mixed.out / name).read_text() == (alone.out / name).read_text()
    assert {path.parent.name for path in mixed.mailbox.rglob("*closing*")} == {"SWIT", "UK"}


@pytest.mark.slow
@pytest.mark.usefixtures("_without_reports")
def test_a_run_gives_each_site_the_model_of_a_connected_run(tmp_path):
    table = trial()[CODED]
    connected = at_real_sites(subfolder(tmp_path, "connected"), table)
    study = Consortium(
        subfolder(tmp_path, "files"), table, shared=False, method="glm", **WITH_CLASSES
    )
    connected.serve(**study.plan)
    study.finish()
    for name in study.names:
        (run,) = connected.state(name).glob("runs/glm-*")
        risks = [unskew.load(folder).predict_proba(table) for folder in (study.state(name), run)]
        np.testing.assert_array_equal(*risks)


@pytest.mark.slow
@pytest.mark.usefixtures("_without_reports")
def test_a_comparison_and_a_diagnosis_are_those_of_connected_sites(tmp_path):
    connected = at_real_sites(subfolder(tmp_path, "connected"), table := trial(150)[CODED])
    options = {"methods": "local,fedavg", "rounds": 1, "seeds": [0], "folds": 1, "model": "logreg"}
    options |= WITH_CLASSES | {"baseline": "local"}
    study = Consortium(subfolder(tmp_path, "comparison"), table, **options)
    compared, expected = study.finish(), connected.serve(**study.plan)
    assert compared.verdicts == expected.verdicts and (study.state("a") / "verdict.json").exists()
    assert [run.test for run in compared.runs] == [run.test for run in expected.runs]
    study = Consortium(subfolder(tmp_path, "diagnosis"), table, diagnose=True, **WITH_CLASSES)
    expected = connected.serve("diagnosis", **study.plan)
    assert study.finish().summary.matrices == expected.summary.matrices


def test_noisy_statistics_are_paid_for_once(tmp_path):
    codebook = 'classes = ["0", "1"]\n[columns]\nage = {low = 18, high = 100}\n'
    study = Consortium(tmp_path, trial()[["site", "age", "died"]], codebook, label="died")
    assert study.serve(statistics, epsilon=2).status == 75
    study.answer_all()
    study.serve = lambda: outcome_of(unskew.resume, study.out)
    assert study.finish().summary.epsilon == 2
    assert len((study.state("a") / "privacy.jsonl").read_text().splitlines()) == 1


def test_a_study_from_its_approval_to_its_end(study):
    with pytest.raises(unskew.AnswersAwaited) as awaited:
        study.serve()
        unskew.resume(study.out, quiet=True)
    assert (awaited.value.sites, awaited.value.exchange) == (study.names, 1)
    before = contents(study.mailbox)
    unapproved = study.join("a", yes=False)
    assert unapproved.status == 2 and "--plan" in unapproved.said
    assert contents(study.mailbox) == before
    joined = study.join("a", yes=False, plan=[str(study.out / "for-sites/plan.toml")])
    copy = joined.said.partition("Read what the answer holds: ")[2].partition("\n")[0]
    assert (study.state("a") / copy).is_relative_to(study.state("a")) and Path(copy).exists()
    assert str(study.file("a", "answer")) in joined.said
    served = study.serve()
    assert "waiting for b, c since" in served.said and "Answered: a." in served.said
    (study.out / "notes.txt").write_text("Phoned b on Monday.")
    study.advance(1)
    study.answer_all("a")
    for raw in [
        *contents(study.mailbox).values(),
        *map(Path.read_bytes, study.out.rglob("*.sealed")),
    ]:
        assert raw.startswith(b"unskew sealed file") and b"pressure" not in raw
    study.finish()
    assert not contents(study.mailbox) and not list(study.out.rglob("*.sealed"))
    before = contents(study.out)
    assert study.serve().status == 0 and contents(study.out, study.mailbox) == before
    assert "differs from it in formula" in study.serve(formula="died ~ age").said


def test_replayed_progress_is_not_printed_again(tmp_path):
    study, said = Consortium(tmp_path, method="fedavg", rounds=3, model="logreg", **RUN), ""
    while said.count("What leaves the sites") < 1:
        said = study.serve().said
        study.answer_all()
    assert "What leaves the sites" not in study.serve().said


def test_the_same_command_finds_its_folder_without_out(study, monkeypatch):
    monkeypatch.chdir(study.folder)
    study.out = None
    assert study.serve(formula="pressure ~ treated").status == 75  # mistyped
    first, second = study.finish(), study.finish(formula="pressure ~ age")
    assert sorted((study.folder / "runs").iterdir()) == [first.folder, second.folder]
    assert study.serve().result.folder == first.folder


def test_a_mistyped_plan_is_replaced_and_an_answered_one_is_not(tmp_path):
    study = Consortium(tmp_path, shared=False)
    study.serve(formula="presure ~ age")
    for name in study.names:
        shutil.copytree(study.mailbox / name, study.inbox(name))
    assert "This replaces the plan" in study.serve().said
    assert len(contents(study.mailbox)) == 3
    study.answer_all()
    assert len(list((study.state("a") / "studies").iterdir())) == 1
    for change in ({"formula": "died ~ age"}, {"sites": "a,b"}):
        refused = study.serve(**change)
        assert refused.status == 2 and "choose another --out" in refused.said
    assert "Add its --mailbox" in study.serve(mailbox=None).said


def test_a_plan_that_failed_is_replaced(study):
    while (served := study.serve(formula="presure ~ age")).status == 75:
        for name in study.names:
            study.join(name)
    assert served.status == 2 and "presure" in served.said
    assert study.finish().params.index.tolist() == ["age", "treated"]
    assert not contents(study.mailbox)


def test_a_study_stops_at_its_limit_and_goes_on_when_that_is_raised(study, monkeypatch):
    monkeypatch.setattr("unskew.deployment.plans.forecast.forecast", lambda *_: 2)  # too hopeful
    study.plan["max_exchanges"] = 2
    stopped = study.advance(2)
    assert stopped.status == 2 and "higher --max-exchanges" in stopped.said
    assert study.finish(max_exchanges=9).nobs == 300


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"method": "fedavg", "rounds": 1, "model": "linear"}, "Unknown model"),
        ({"min_sites": 2}, "drop --min-sites"),
        ({"method": "stratify"}, "files cannot"),
        ({"method": "fedavg", "rounds": 300}, "--max-exchanges"),
    ],
)
def test_what_files_cannot_carry_is_refused_up_front(tmp_path, options, fix):
    study = Consortium(tmp_path, **RUN, **{"method": "glm"} | options)
    refused = study.serve()
    assert refused.status == 2 and fix in refused.said and not study.mailbox.exists()


def test_a_wrong_folder_is_explained(study):
    assert "neither is in the other" in study.serve(out=study.mailbox / "out").said
    assert "make that folder" in study.join("a").said
    study.serve()
    own_folder = study.mailbox / "a"
    assert f"the one above: '{study.mailbox}'" in study.join("a", mailbox=str(own_folder)).said
    assert f"Give --mailbox {study.mailbox}." in study.serve(mailbox=own_folder).said
    study.advance(1)
    assert "was not there" in study.serve(mailbox=study.folder / "mistyped").said
    assert "state folder is private" in study.join("a", state=str(own_folder / "state")).said


def test_certificates_must_be_known_and_in_force(study):
    server = study.certs / "server"
    roster = Roster.read(server)
    Roster(roster.sites, []).write(server)
    assert "unskew certs --out DIR" in study.serve().said
    roster.write(server)
    study.serve()
    study.answer_all()
    serial = f"{Bundle.read(study.certs / 'a', for_server=False).certificate.serial_number:x}"
    Roster(roster.sites, [serial], roster.certificates).write(server)
    served = study.serve()
    assert f"{study.file('a', 'answer')} is signed with a revoked" in served.said
    roster.write(server)
    certify(CertificateChanges([], [], [], ["server"], []), study.certs, 3650)

    with patch("unskew.certificates.bundle.datetime", NextYear):
        served = study.serve()
        assert served.status == 2 and "certs --renew 'a'" in served.said
        assert "signed with a certificate that expired" in served.said
        certify(CertificateChanges([], [], [], study.names, []), study.certs, 3650)
        assert "coordinator's certificate that expired" in study.join("a").said
        assert study.finish().nobs == 300


def test_a_request_that_outlives_a_certificate_is_made_anew(study):
    study.advance(1)
    study.answer_all("a")
    study.serve()
    certify(CertificateChanges([], [], [], ["server", *study.names], []), study.certs, 3650)
    with patch("unskew.certificates.bundle.datetime", NextYear):
        assert "Exchange 3: waiting for a, b, c" in study.serve().said
        assert study.finish().nobs == 300


@pytest.mark.usefixtures("_without_reports")
def test_a_site_that_diverges_has_answered(tmp_path):
    plan = {"label": "age", "outcome": "regression", "method": "fedavg", "rounds": 2, "lr": 1e30}
    study = Consortium(tmp_path, trial(150)[["site", "age", "days"]], None, steps=5, **plan)
    assert study.finish().summary.divergence.site == "a"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"formula": "pressure ~ agee"}, "no column 'agee'"),
        ({"formula": "pressure ~ C(sex, Treatment('W'))"}, "'W'"),
        ({"describe": True, "by": "sx"}, "no column 'sx'"),
        ({"where": "sex == W"}, "A level goes in 'quotes'"),
        ({"where": "sex == 'W'"}, "no level 'W'"),
    ],
)
def test_a_mistake_that_the_codebook_shows_reaches_no_site(mistake, message, tmp_path):
    study = Consortium(tmp_path)
    refused = study.serve(**mistake)
    assert refused.status == 2 and message in refused.said
    assert not study.mailbox.exists() and not study.out.exists()


def test_an_operator_is_not_given_the_coordinator_s_advice(tmp_path):
    study = Consortium(tmp_path)
    study.serve()
    shutil.copytree(study.out / "for-sites", tmp_path / "approved")
    study.serve(purpose="Another")
    said = study.join("a", yes=False, plan=[str(tmp_path / "approved/plan.toml")]).said
    assert "differs in purpose" in said and "without --plan" in said and "Serve" not in said
    assert "Serve that plan" in study.serve(purpose="Another").said


def test_the_request_before_is_put_away_without_alarm(tmp_path):
    study = Consortium(tmp_path, shared=False)
    study.serve()
    study.answer_all()
    study.serve()
    shutil.copy(study.file("a", "request"), study.inbox("a"))
    assert "late" not in study.join("a").said.replace(str(tmp_path), "")
    assert [path.name.split("-")[-2] for path in study.inbox("a").iterdir()] == ["02", "02"]


def test_the_instruction_can_be_followed_to_the_letter(tmp_path, monkeypatch):
    study = Consortium(tmp_path)
    study.serve()
    monkeypatch.chdir(folder := shutil.copytree(study.out / "for-sites", tmp_path / "at-a"))
    instruction = (folder / "instruction.txt").read_text().replace("YOUR-SITE", "a")
    shutil.copy(tmp_path / "a.csv", "patients.csv")
    shutil.copytree(study.certs / "a", "certs/a")
    (folder / "site.toml").write_text("\n".join(re.findall(r" +\w+ = .*", instruction)))
    inbox = folder / re.search(r"make the folder ([\w/]+)", instruction)[1]
    shutil.copytree(study.mailbox / "a", inbox)
    check, join = re.findall(r"(?m)^ +unskew (.*)", instruction)
    with threads_restored():
        checked, joined = (CliRunner().invoke(app, line.split()) for line in (check, join))
    assert (checked.exit_code, joined.exit_code) == (0, 0) and f"unskew {join}" in checked.stdout
    assert len(list(inbox.glob("*-answer.unskew"))) == 1


def test_the_last_step_is_named_below_the_results_until_it_is_done(tmp_path, capsys):
    study = Consortium(tmp_path, describe=True)
    while (served := study.serve()).status:
        assert served.status == 75
        study.answer_all()
    conclude(served.result)
    assert f"closing notice from {study.mailbox}" in capsys.readouterr().err
    study.answer_all()
    conclude(study.serve().result)
    assert not capsys.readouterr().err
