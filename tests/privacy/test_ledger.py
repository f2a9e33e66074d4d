"""A site's --max-epsilon and its ledger, whatever the coordinator asks and whoever is killed."""

import json
from dataclasses import replace

import pytest

from tests.privacy.in_process import UNANSWERED, Study
from unskew.core.codec import decode, encode
from unskew.core.errors import InputError
from unskew.deployment.messages import RunSetup
from unskew.privacy.ledger import PrivacyLedger
from unskew.queries.base import Ask, RunQuery
from unskew.queries.scores import SCORE_SUMS, SITE_SCORES
from unskew.queries.setup import SIZES as SITE_SIZES
from unskew.queries.training import COUNTERS, TRAINING_LOSS, TaskRequest
from unskew.runs.files.predictions import read_predictions
from unskew.site.stored_answers import StoredAnswers

pytestmark = pytest.mark.slow

SIZES = [30, 40, 20]
RUN = {"method": "fedavg", "model": "logreg", "rounds": 3, "batch_size": 64, "epsilon": 1}


@pytest.fixture
def private(tmp_path):
    (tmp_path / "schema.toml").write_text("classes = [0, 1, 2, 3]")
    return RUN | {"schema": tmp_path / "schema.toml", "secure_aggregation": False}


def ledger(study, name="a"):
    return PrivacyLedger(study.state(name))


@pytest.mark.parametrize("secure", [False, True])
def test_runs_compose_until_the_limit(tmp_path, private, secure):
    study, options = (
        Study(tmp_path, SIZES, max_epsilon=1.5),
        private | {"secure_aggregation": secure},
    )
    summary = study.serve("one", **options).summary
    assert ledger(study).epsilon() == summary.sites[0].privacy.epsilon
    study.serve("two", **options, seed=1)  # as 1 + 1, this would be refused
    assert 1.4 < ledger(study).epsilon() < 1.5
    with pytest.raises(InputError, match="spent ε = 1.4.* beyond its --max-epsilon 1.5"):
        study.serve("three", **options, seed=2)
    assert len(ledger(study).charges) == 6
    assert not study.sent(TRAINING_LOSS)
    assert "at most ε = 1.5" in next(study.state("a").rglob("privacy.md")).read_text()


@pytest.mark.parametrize("victim", ["site", "coordinator"])
def test_a_resent_reply_is_free(tmp_path, private, victim):
    study = Study(tmp_path, SIZES, max_epsilon=1)

    def kill(entry, moment):
        due = isinstance(entry.query, TaskRequest) and entry.query.round == 1
        return victim if due and moment == UNANSWERED and not study.kills else None

    study.kill = kill
    assert study.serve(**private | {"method": "scaffold"}).summary.status == "finished"
    assert study.kills == 1
    assert [charge.ask[0] for charge in ledger(study).charges] == [0, 1, 2]


def test_the_split_and_the_digest_rest_on_the_sites_own_secret(tmp_path, private):
    study = Study(tmp_path, [300, 9, 9])
    study = Study(tmp_path / "twins", None, files=study.files[:1] * 3)
    study.serve(**private | {"rounds": 1, "batch_size": 300})
    assert len({info.digest for info in study.sent(SITE_SIZES)}) == 3
    held = [read_predictions(next(study.state(name).glob("runs/*"))).label for name in "ab"]
    assert held[0].tolist() != held[1].tolist()


def test_a_recomputed_reply_is_charged_again(tmp_path, private):
    study = Study(tmp_path, SIZES, max_epsilon=1)

    def kill(entry, moment):
        if isinstance(entry.query, TaskRequest) and moment == UNANSWERED and not study.kills:
            next(study.state("a").rglob("*.answer")).unlink()
            return "site"
        return None

    study.kill = kill
    with pytest.raises(InputError, match="beyond its --max-epsilon"):
        study.serve(**private)
    assert len(ledger(study).charges) == 1


def setup_with(method="fedavg", **options):
    def alter(site, message):
        if message and isinstance(setup := decode(message), RunSetup):
            return encode(replace(setup, method=method, options=setup.options | options))
        return message

    return alter


@pytest.mark.parametrize(
    ("reason", "options", "alter"),
    [
        ("requires differential privacy", {"epsilon": None}, None),
        ("leaves the noise to the coordinator", {"privacy_unit": "site"}, None),
        ("beyond its --max-epsilon", {"delta": 0.01}, None),
        ("requires differential privacy", {}, setup_with(epsilon=None)),
        ("beyond its --max-epsilon", {"epsilon": 2}, None),
        ("asked for less noise", {}, setup_with(epsilon=2)),
        ("escape its differential privacy", {}, setup_with("fedlc")),
        ("escape its differential privacy", {}, setup_with("diagnose")),
        ("rules out --precision", {}, setup_with(precision="bf16")),
    ],
)
def test_the_site_itself_refuses(tmp_path, private, reason, options, alter):
    study = Study(tmp_path, SIZES, max_epsilon=1)
    study.alter = alter or study.alter
    with pytest.raises(InputError, match=reason):
        study.serve(**private | options)
    assert not study.sent(COUNTERS)


def test_no_step_is_taken_beyond_the_run(tmp_path, private, monkeypatch):
    monkeypatch.setattr(StoredAnswers, "_forget_before", lambda *_: None)
    study, shorter = Study(tmp_path, SIZES, max_epsilon=1), setup_with(rounds=2)

    def alter(site, message):  # the first two rounds in turn, each time as a new ask
        if message and isinstance(task := getattr(decode(message), "query", 0), TaskRequest):
            return encode(Ask(replace(task, round=task.round % 2, ordinal=task.round)))
        return shorter(site, message)

    study.alter = alter
    with pytest.raises(InputError, match="more private steps"):
        study.serve(**private)
    assert ledger(study).epsilon() <= 1


@pytest.mark.parametrize("method", ["local", "best", "finetune"])
def test_the_scores_of_models_without_noise_stay_at_the_site(tmp_path, private, method):
    study = Study(tmp_path, SIZES, max_epsilon=1)
    summary = study.serve(**private | {"method": method}, eval_every=0).summary
    assert summary.status == "finished" and summary.test.accuracy is None
    assert not study.released() & {SCORE_SUMS.name, SITE_SCORES.name, TRAINING_LOSS.name}
    assert len(ledger(study).charges) == 3 * (method == "finetune")
    assert json.loads(next(study.state("a").rglob("scores.json")).read_text())["accuracy"] >= 0


def test_training_without_noise_answers_alike_whether_or_not_it_diverges(tmp_path, private):
    study, answers = Study(tmp_path, SIZES, require_noise=True), {}
    for name, learning_rate in {"sound": 0.01, "diverging": 1e38}.items():
        study.log, study.said = [], []
        result = study.serve(name, **private | {"method": "local", "lr": learning_rate})
        assert result.status == "finished"
        assert any("keeps its last weights" in text for text in study.said) == (name != "sound")
        answers[name] = [entry.raw for entry in study.log if isinstance(entry.query, RunQuery)]
    assert answers["sound"] == answers["diverging"] != []


def test_whole_sites_are_hidden_also_under_masks(tmp_path, private):
    study = Study(tmp_path, [60] * 3)  # their updates leave without noise, and so need 20 people
    for secure, cohort in ((False, 1), (True, 3)):
        options = {"privacy_unit": "site", "secure_aggregation": secure, "per_round": cohort}
        result = study.serve(str(secure), **private | options)
        assert result.summary.privacy.sampling_rate == cohort / 3
        assert json.loads((result.folder / "sites.json").read_text())["frames"] is None
    assert not ledger(study).charges


def test_the_ledger_keeps_its_unit_and_forgives_only_a_torn_last_line(tmp_path, private):
    study = Study(tmp_path, SIZES, max_epsilon=9)
    study.serve(**private)
    path, whole = ledger(study).path, ledger(study).path.read_bytes()
    for saved in (whole + whole[:30], whole[:-1]):
        path.write_bytes(saved)
        assert len(ledger(study).charges) == 3 and path.read_bytes() == whole
    path.write_bytes(whole.replace(b'"row","group":null', b'"group","group":"patient"'))
    with pytest.raises(InputError, match="Serve with --group patient"):
        study.serve("rows", **private)
    path.write_bytes(whole[:30] + b"\n" + whole)
    with pytest.raises(InputError, match="Line 1 of the privacy ledger"):
        ledger(study)
