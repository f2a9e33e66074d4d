"""`unskew statistics` against pandas and its own stated noise, and sites with `--require-noise`."""

import json
import math
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from tests.privacy.in_process import UNANSWERED, Study
from unskew.api.statistics import statistics
from unskew.core.codec import decode, encode
from unskew.core.errors import InputError
from unskew.data.dataset import Dataset, Rows
from unskew.data.schema.bounded import BoundedColumns, bounded_sums
from unskew.data.schema.schema import Feature
from unskew.data.splits.holdout import split_site
from unskew.data.table import Column, Table
from unskew.privacy import entropy
from unskew.privacy.ledger import PrivacyLedger
from unskew.queries.noisy_statistics import ALL_ROWS, NOISY_SUMS, NoisyStatistics
from unskew.queries.schema.outline import Outline
from unskew.report.pages import publish
from unskew.transport.local import LocalSites

BOUNDS = """
classes = ["no", "yes"]
[columns]
age = {low = 20, high = 80, blanks = true}
pulse = {mean = 70, deviation = 10}
ward = {categories = ["heart", "lung"]}
"""
EXACT = 1e6  # an ε whose noise is about a thousandth of a row
PRIVATE = {"method": "fedavg", "model": "logreg", "rounds": 2, "batch_size": 200, "epsilon": 1}
COLUMNS = BoundedColumns(
    (Feature("a", "number", 5, 5), Feature("b", "category", categories=("1", "2"))),
    Feature("y", "category", categories=("no", "yes")),
)


@pytest.fixture(autouse=True)
def _seeded_noise(monkeypatch):
    monkeypatch.setattr(entropy, "random_bytes", np.random.default_rng(0).bytes)


@pytest.fixture
def frame():
    rng, rows = np.random.default_rng(1), 300
    table = {"age": rng.normal(60, 15, rows).round(), "pulse": rng.normal(70, 10, rows).round()}
    table |= {
        "ward": rng.choice(["heart", "Lung", "skin"], rows),
        "stay": rng.integers(1, 40, rows),
    }
    table |= {"ill": np.where(table["age"] + rng.normal(0, 9, rows) > 62, "yes", "no")}
    frame = pd.DataFrame(table | {"patient": [f"p{n // 9}" for n in range(rows)]})
    frame.loc[::10, "age"] = None
    return frame


@pytest.fixture
def asked(frame, tmp_path):
    (tmp_path / "bounds.toml").write_text(BOUNDS)
    deal(frame.drop(columns="patient"), tmp_path)
    return {"label": "ill", "schema": str(tmp_path / "bounds.toml")}


def deal(frame, folder):
    for number, file in enumerate(files(folder)):
        frame[number::3].to_csv(file, index=False)


def files(folder):
    return [str(folder / f"{name}.csv") for name in "abc"]


def simulated(folder, **options):
    return statistics(**{"data": files(folder), "out": folder / "out", "quiet": True} | options)


def sites(folder, **demands):
    return Study(folder, None, files=files(folder), **demands)


def dataset_of(rows):
    a, b, y, group = np.array(rows, float).reshape(-1, 4).T
    table = Table({"a": Column(a), "b": Column(b)}, ("a", "b"), ("file",), np.zeros((len(a), 2)))
    train = Rows(table, y.astype(int), group=group.astype(int))
    return Dataset("", train, None, ["no", "yes"], [], form="table")


def sums_of(rows):
    return bounded_sums(COLUMNS, dataset_of(rows), np.arange(len(rows)))


def test_a_worked_example():
    # The first patient has z = 1, clamped from 99, and z = −0.5. The second has a gap.
    rows = [(99, 1, 1, 0), (2.5, 7, 0, 0), (math.nan, 2, 1, 1)]
    assert sums_of(rows).tolist() == [1, 0.25, 0.625, 0.5, 1, 0.5, 0.5, 1.5, 0]


cells = st.tuples(st.floats(), st.sampled_from([1, 2, 3, math.nan]), st.integers(0, 1))


@given(st.lists(cells, min_size=1, max_size=8), st.lists(cells, min_size=1, max_size=50))
def test_one_group_moves_the_sums_by_at_most_the_sensitivity(others, added):
    rows = [(*cell, number // 2) for number, cell in enumerate(others)]
    moved = sums_of(rows + [(*cell, 99) for cell in added]) - sums_of(rows)
    assert np.linalg.norm(moved) <= math.sqrt(3 + 1 + 1) + 1e-9
    assert COLUMNS.sensitivity == math.sqrt(5)


def test_the_noise_is_the_least_that_gives_epsilon():
    def delta(s):  # of the Gaussian mechanism at ε = 1, by Balle and Wang (2018)
        return norm.cdf(0.5 / s - s) - math.e * norm.cdf(-0.5 / s - s)

    query, rows = NoisyStatistics(COLUMNS, 1, 1e-5), [(3, 1, 0, 0)]
    site = LocalSites({"a": split_site(dataset_of(rows), "a", ALL_ROWS)})
    draws = [site.ask(query) for _ in range(1500)]
    multiplier = query.mechanism.noise_multiplier
    assert delta(multiplier) <= 1e-5 < delta(multiplier - 0.002)
    noise = (np.array(draws) - sums_of(rows)) / (multiplier * math.sqrt(5))
    assert noise.std() == pytest.approx(1, abs=0.02) and abs(noise.mean()) < 0.03


@pytest.mark.parametrize("where", ["simulated", "real", "masked"])
def test_with_little_noise_they_are_those_of_pandas(where, asked, frame, tmp_path):
    options = asked | {"epsilon": EXACT, "secure_aggregation": where == "masked"}
    study = sites(tmp_path, min_cell=0)  # or they would refuse so little noise
    result = simulated(tmp_path, **options) if where == "simulated" else study.statistics(**options)
    (age, ward), clamped = result.summary.columns, frame.age.clip(20, 80)
    truth = clamped.count(), clamped.mean(), clamped.std(ddof=0)
    assert (age.count, age.mean, age.deviation) == pytest.approx(truth, abs=0.02)
    counts = frame.ward.value_counts()[["heart", "Lung", "skin"]].tolist()
    assert [*ward.counts.values(), ward.rest] == pytest.approx(counts, abs=0.02)
    assert result.summary.label.counts == pytest.approx(dict(frame.ill.value_counts()), abs=0.02)
    assert bool(study.sent(NOISY_SUMS)) == (where == "real")


def test_a_numeric_label_and_groups(asked, frame, tmp_path):
    deal(frame, tmp_path)
    (tmp_path / "bounds.toml").write_text(
        BOUNDS.replace('classes = ["no", "yes"]', "label = {low = 0, high = 30}")
    )
    options = {"label": "stay", "outcome": "regression", "group": "patient", "epsilon": EXACT}
    result = simulated(tmp_path, **asked | options)
    means = frame.stay.clip(0, 30).groupby([frame.patient, frame.index % 3]).mean()
    label = result.summary.label
    assert (label.count, label.mean) == pytest.approx((len(means), means.mean()), abs=0.02)
    assert tomllib.loads((result.folder / "schema.toml").read_text())["label"]["mean"] == label.mean
    assert "all the rows of one group" in (result.folder / "privacy.md").read_text()


def test_the_stated_error_of_a_mean_is_its_real_one(asked, frame, tmp_path):
    found = [simulated(tmp_path, **asked, epsilon=4, out=tmp_path / str(n)) for n in range(40)]
    ages = [result.summary.columns[0] for result in found]
    errors = [(age.mean - frame.age.clip(20, 80).mean()) / age.se for age in ages]
    assert 0.7 < math.sqrt(np.mean(np.square(errors))) < 1.3


def test_a_run_takes_the_scales_and_says_what_they_cost(asked, run, tmp_path):
    result = simulated(tmp_path, **asked, epsilon=3)
    trained = run(
        data=files(tmp_path), label="ill", schema=result.folder / "schema.toml", **PRIVATE
    )
    age, pulse, _ = trained.summary.inputs["features"]
    assert (age["mean"], age["marks_missing"]) == (result.summary.columns[0].mean, True)
    assert (pulse["mean"], pulse["deviation"]) == (70, 10)
    assert "spent ε = 3 of their own" in (trained.folder / "privacy.md").read_text()
    with pytest.raises(InputError, match="new ones would spend more"):
        simulated(tmp_path, **asked, epsilon=3)


def test_a_column_that_the_noise_drowns_keeps_its_bounds(asked, tmp_path):
    result = simulated(tmp_path, **asked, epsilon=0.02)
    age = tomllib.loads((result.folder / "schema.toml").read_text())["columns"]["age"]
    assert age == {"low": 20, "high": 80, "blanks": True}
    assert "keeps its bounds" in str(result)


def test_a_spread_never_falls_below_what_the_noise_can_tell(asked, tmp_path):
    (tmp_path / "bounds.toml").write_text(BOUNDS.replace("high = 80", "high = 80000"))
    ages = [
        simulated(tmp_path, **asked, epsilon=4, out=tmp_path / str(n)).summary.columns[0]
        for n in range(8)
    ]
    assert all(age.deviation >= age.se for age in ages)
    assert any(age.deviation_at_floor for age in ages)


@pytest.mark.parametrize(
    ("reason", "options", "bounds"),
    [
        ("Give --epsilon", {"epsilon": None}, BOUNDS),
        ("Give --schema", {"schema": None}, BOUNDS),
        ("Give --data", {"data": None}, BOUNDS),
        ("no table", {"data": "digits", "label": None}, BOUNDS),
        ("3 or more sites", {"data": "a.csv", "secure_aggregation": True}, BOUNDS),
        ("has no .columns.", {}, 'classes = ["no", "yes"]'),
        (
            "nothing to measure",
            {},
            'classes = [0, "no", "yes"]\ncolumns.age = {mean=1, deviation=1}',
        ),
        ("has no such input", {}, BOUNDS.replace("age", "years")),
        ("The label has yes", {}, BOUNDS.replace("yes", "maybe")),
    ],
)
def test_bad_input_gets_its_fix(reason, options, bounds, asked, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bounds.toml").write_text(bounds)
    with pytest.raises(InputError, match=reason):
        simulated(tmp_path, **asked | {"epsilon": 1} | options)


def test_the_ledger_composes_them_with_runs(asked, tmp_path):
    study = sites(tmp_path, max_epsilon=1.5, require_noise=True)
    result = study.statistics(**asked, epsilon=1)
    assert PrivacyLedger(study.state("a")).epsilon() == pytest.approx(1, abs=0.001)
    study.serve(label="ill", schema=result.folder / "schema.toml", **PRIVATE)
    # Both are Gaussian mechanisms of one strength, and two such come to 1.465.
    assert PrivacyLedger(study.state("a")).epsilon() == pytest.approx(1.465, abs=0.003)
    with pytest.raises(InputError, match="beyond its --max-epsilon 1.5"):
        study.statistics("again", **asked, epsilon=1)


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("victim", ["site", "coordinator"])
def test_resent_statistics_are_free_and_the_same(victim, secure, asked, tmp_path):
    study = sites(tmp_path, max_epsilon=1)

    def kill(entry, moment):
        due = isinstance(entry.query, NoisyStatistics) and moment == UNANSWERED
        return victim if due and not study.kills else None

    study.kill = kill
    found = study.statistics(**asked, epsilon=1, secure_aggregation=secure).summary
    assert study.kills == 1
    assert [len(PrivacyLedger(study.state(name)).charges) for name in "abc"] == [1, 1, 1]
    sent = [json.loads(next(study.state(n).rglob("statistics.json")).read_text()) for n in "abc"]
    assert found.columns[0].count == pytest.approx(sum(own["sums"][0] for own in sent))


def unmasked(site, message):
    request = decode(message) if message else None
    is_sum = isinstance(getattr(request, "query", None), NoisyStatistics)
    return encode(replace(request, cohort=None)) if is_sum else message


@pytest.mark.parametrize(
    ("reason", "demands", "options", "alter"),
    [
        ("would not hide one person", {}, {"epsilon": 5}, None),
        (
            "requires secure aggregation",
            {"require_secure_aggregation": True},
            {"secure_aggregation": False},
            None,
        ),
        ("beyond its --max-epsilon", {"max_epsilon": 1}, {"delta": 0.01}, None),
        ("unmasked reply", {}, {"secure_aggregation": True}, unmasked),
    ],
)
def test_the_site_itself_refuses(reason, demands, options, alter, asked, tmp_path):
    study = sites(tmp_path, **demands)
    study.alter = alter or study.alter
    with pytest.raises(InputError, match=reason):
        study.statistics(**asked | {"epsilon": 1} | options)
    assert not PrivacyLedger(study.state("a")).charges


def test_under_a_public_schema_no_count_of_labels_is_summed(asked, tmp_path):
    study = sites(tmp_path)
    summary = study.serve(**asked, **PRIVATE, secure_aggregation=True).summary
    assert not any(summary.label_totals)
    sums = filter(None, (getattr(entry.answer, "masked", None) for entry in study.log))
    assert {name for masked in sums for name in masked.forms} == {"replies"}


@pytest.mark.parametrize("secure", [False, True])
def test_a_site_that_requires_noise_keeps_its_scores(secure, asked, tmp_path):
    study = sites(tmp_path, max_epsilon=1, require_noise=True)
    result = study.serve(**asked, **PRIVATE, secure_aggregation=secure)
    assert (result.status, result.test.accuracy, result.test.loss) == ("finished", None, None)
    assert study.released() - {"replies"} == {"terms", "layout", "sizes", "counters"}
    assert any("keep their scores" in note for note in result.summary.notes)
    kept = next(study.state("a").glob("runs/*"))
    assert json.loads((kept / "scores.json").read_text())["accuracy"] > 0
    for folder in (kept, result.folder):
        assert "own scores of each model | Stays at the site" in (folder / "privacy.md").read_text()


def exact_outline(site, message):
    request = decode(message) if message else None
    if not isinstance(getattr(request, "query", None), Outline):
        return message
    return encode(replace(request, query=Outline()))


@pytest.mark.parametrize("alter", [None, exact_outline])
def test_it_gives_no_exact_statistics(alter, asked, tmp_path):
    study = sites(tmp_path, max_epsilon=1, require_noise=True)
    study.alter = alter or study.alter
    with pytest.raises(InputError, match="names of all its columns" if alter else "--schema"):
        study.serve(**PRIVATE, **(asked if alter else {"label": "ill"}))
    assert study.released() <= {"terms"}


def test_it_still_gets_its_own_verdict(asked, tmp_path):
    study = sites(tmp_path, max_epsilon=9, require_noise=True)
    options = PRIVATE | {"method": None, "methods": "local,fedavg,fedprox", "seeds": 0}
    result = study.serve(**asked, **options)
    assert [verdict.verdict for verdict in result.verdicts] == ["withheld"] * 6
    own, _ = json.loads((study.state("a") / "verdict.json").read_text())["verdicts"]
    assert own["low"] < own["gain"] < own["high"]
    publish(result.folder)
    tables = (result.folder / "tables.md").read_text()
    assert "The sites gave no scores." in tables
    assert "**–**" not in tables and "tests best" not in str(result)


def test_without_a_limit_it_still_requires_noise(asked, tmp_path):
    study = sites(tmp_path, require_noise=True)
    with pytest.raises(InputError, match="requires differential privacy"):
        study.serve(**asked, **PRIVATE | {"epsilon": None})
    assert study.released() == {"terms"}
