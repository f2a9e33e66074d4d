"""The gate: what it tells the operator, what it lets through, and what a new query needs of it."""

import json
import re
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unskew
from tests.privacy.in_process import Study
from tests.tables import patients, read
from unskew.core.errors import InputError, Refusal
from unskew.core.stop import StopRequest
from unskew.data.read_options import ReadOptions
from unskew.data.splits.holdout import split_site
from unskew.data.splits.holdout_options import Holdout
from unskew.deployment.coordinator.connect import connected
from unskew.deployment.coordinator.coordinator import Coordinator
from unskew.deployment.plans.plan import plan_of
from unskew.deployment.plans.scope import Scope
from unskew.options.run import Options
from unskew.options.studies import study_config
from unskew.privacy.cells import Counts, Moments, Public, Tally
from unskew.privacy.protections import Protections
from unskew.privacy.releases import Release
from unskew.queries import catalogue
from unskew.queries.base import Answer, Ask, DataSpec, RowsQuery
from unskew.queries.setup import TERMS
from unskew.runs.progress import Progress
from unskew.site.runtime import SiteRuntime
from unskew.transport.local import LocalSites

RUN = {"label": "disease", "method": "fedavg", "model": "logreg", "rounds": 1}
COMPARISON = RUN | {"method": None, "methods": "local,fedavg", "seeds": 0, "folds": 2}
CODEBOOK = 'classes = ["healthy", "sick"]\ncolumns.age = {low = 20, high = 90}\n'
FORMS = {
    (True, False): "In the clear",
    (False, True): "Masked, in a sum over all sites",
    (True, True): "In the clear, and in a masked sum",
}


def hospitals(folder, **joining):
    files = [folder / f"{name}.csv" for name in "abc"]
    for seed, file in enumerate(files):
        patients(60, seed).to_csv(file, index=False)
    (folder / "codebook.toml").write_text(CODEBOOK)
    return Study(folder, None, files=files, **joining)


def on_the_wire(study, site):
    """Each release that a site sent and its form, read from the messages themselves."""
    sent = set()
    for answer in (e.answer for e in study.log if e.site == site and isinstance(e.answer, Answer)):
        masked = answer.masked.forms if answer.masked else {}
        sent |= {(n, FORMS[n in answer.clear, n in masked]) for n in {*answer.clear, *masked}}
    return sent


def named(rows):
    """Turn the texts that an operator reads back into the names of releases."""
    names = {release.text: name for name, release in catalogue.RELEASES.items()}
    return {
        ("replies" if text.startswith("For the method: ") else names[text], form)
        for text, form in rows
        if form != "Stays at the site"
    }


def in_statements(folder):
    text = "".join(file.read_text(encoding="utf-8") for file in folder.rglob("privacy.md"))
    return named(row for row in re.findall(r"^\| (.*) \| (.*) \|$", text, re.M) if row[0] != "What")


@pytest.mark.parametrize(
    ("command", "options", "joining"),
    [
        ("serve", RUN, {}),
        ("serve", RUN | {"secure_aggregation": False}, {}),
        ("serve", RUN | {"secure_aggregation": True}, {}),
        ("serve", RUN, {"require_secure_aggregation": True}),
        ("serve", RUN | {"method": "fedvarp"}, {}),
        ("serve", RUN | {"label": "balance", "outcome": "regression", "method": "glm"}, {}),
        ("serve", RUN | {"schema": "codebook.toml"}, {}),
        ("serve", RUN | {"schema": "codebook.toml", "epsilon": 1}, {"max_epsilon": 1}),
        ("serve", RUN | {"secure_aggregation": False}, {"classes": ["healthy", "sick"]}),
        ("serve", COMPARISON, {}),
        ("serve", COMPARISON, {"require_secure_aggregation": True}),
        ("serve", {"label": "disease", "diagnose": True}, {}),
        ("serve", {"describe": True, "formula": "disease ~ balance", "by_site": True}, {}),
        (
            "serve",
            {"describe": True, "formula": "disease ~ balance"},
            {"require_secure_aggregation": True},
        ),
        ("statistics", {"label": "disease", "schema": "codebook.toml", "epsilon": 1}, {}),
    ],
)
def test_the_operator_is_shown_exactly_what_was_sent(
    command, options, joining, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    study = hospitals(tmp_path, **joining)
    result = getattr(study, command)(**options)
    sent, state = on_the_wire(study, 0), study.state("a")
    printed = (
        re.fullmatch(r"Leaving this site: (.*)\. (.*)\.", line) for line in study.said_at["a"]
    )
    assert named(line.groups() for line in printed if line) == sent
    assert in_statements(state) == sent
    if "diagnose" not in options:  # for which only the sites write a statement
        assert in_statements(result.folder) == sent
    audit = map(json.loads, (state / "audit.jsonl").read_text().splitlines())
    assert {name for entry in audit for name in entry["releases"]} == {name for name, _ in sent}
    on_joining = study.sites["a"].premises.policy.disclosure()
    assert all(catalogue.RELEASES[name].text in on_joining for name, _ in sent)


def test_if_one_site_keeps_its_results_then_all_do(tmp_path):
    study = hospitals(tmp_path)
    study.demands_of["b"] = {"require_secure_aggregation": True}
    result = study.serve(**RUN)
    assert result.test.accuracy is not None
    assert on_the_wire(study, 0) == on_the_wire(study, 1)
    assert not {"site scores", "moments"} & {
        n for n, form in on_the_wire(study, 0) if "clear" in form
    }


CITIES = Release("cities", "Its patients in each city", Counts, np.ndarray, summed=True)


@unskew.record
class ByCity(RowsQuery[list[int]]):
    """A new query, with no code of its own for withholding, masks or transport."""

    cities: tuple[str, ...]

    releases = (CITIES,)

    def compute(self, site):
        names, codes = site.dataset.train.x.column("city")[site.train].as_names()
        places = np.array([self.cities.index(name) for name in names])[codes]
        return {CITIES: Counts(Tally.of(self.cities, places, site.people))}

    def combine(self, answers):
        return answers.total(CITIES).tolist()


@pytest.mark.parametrize("where", ["simulated", "plain", "masked"])
def test_a_new_query_is_withheld_and_summed_alike_everywhere(where, tmp_path):
    counts, cities = {"a": (20, 9, 2), "b": (10, 10, 10), "c": (30, 6, 0)}, ("Bern", "Graz", "Linz")
    for name, rows in counts.items():
        table = patients(sum(rows)).assign(city=np.repeat(cities, rows))
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    files, query, every_row = sorted(tmp_path.glob("*.csv")), ByCity(cities), Holdout(0)
    if where == "simulated":
        sites = {file.stem: split_site(read(file), file.stem, every_row) for file in files}
        total = LocalSites(sites, Protections(min_cell=5)).ask(query)
    else:
        study = Study(tmp_path, None, files=files)
        options = Options.of(study.network.place | {"secure_aggregation": where == "masked"})
        plan = plan_of(study_config(options.given() | {"label": "disease"}))
        with (
            study._patched(),
            patch("unskew.deployment.site_process.requests.QUERIES", (*catalogue.QUERIES, ByCity)),
            patch.dict(catalogue.RELEASES, cities=CITIES),
            patch.object(Scope, "releases", [TERMS, CITIES]),
            connected(options, plan, None, StopRequest(), Progress(quiet=True)) as link,
        ):
            spec = DataSpec(ReadOptions(label="disease"), every_row)
            total = Coordinator(link, options).about(spec).ask(query)
        assert len(study.sent(CITIES)) == (0 if where == "masked" else 3)
    assert total == [60, 16, 10]  # site a withholds its 2, and its 9 so that no total tells them


def test_nothing_undeclared_or_unapproved_passes():
    site = split_site(read(patients()), "a", Holdout(0))
    ask = Ask(ByCity(("Oslo, Norway", "São Paulo", "Zürich")))
    assert (
        SiteRuntime(Protections(), approved={CITIES}).answer(ask, site).clear["cities"].sum() == 40
    )
    with pytest.raises(Refusal, match="has not accepted that its cities leave"):
        SiteRuntime(Protections(), approved=set()).answer(ask, site)
    for computed in ({CITIES: Public(3)}, {Release("other", "", Public, int): Public(3)}):
        with patch.object(ByCity, "compute", lambda *_, c=computed: c), pytest.raises(TypeError):
            SiteRuntime(Protections()).answer(ask, site)


@given(
    st.lists(st.sampled_from([0.0, 0.0, 0.0, 1.0, 48213.0, 7.5, np.nan]), min_size=1, max_size=30)
)
def test_moments_are_exact_or_tell_nothing_of_the_few(values):
    values = np.array(values)
    people = np.arange(len(values)).repeat(6)
    count, mean, squares = (
        p[0] for p in vars(Moments.of([values.repeat(6)], people).withheld(5)).values()
    )
    known = values[~np.isnan(values)]
    sizes = np.unique(known, return_counts=True)[1]
    if len(known) < 5:
        assert (count, mean, squares) == (0, 0, 0)
    elif len(known) - sizes.max() >= 5:
        assert (mean, squares / count) == pytest.approx((known.mean(), known.var()))
    elif 2 * sizes.max() > len(known):  # a few differ from the rest
        assert squares == 0 and (not count or (known == mean).sum() == sizes.max())
    assert not 0 < 6 * len(values) - count < 30 or not count


@pytest.mark.parametrize("partition", ["natural", "iid"])
def test_a_simulations_model_file_follows_the_rules_and_small_clients_are_welcome(partition, run):
    table = patients(90).assign(site=np.arange(90) // 3, name=[f"Zq {n // 3}" for n in range(90)])
    table["load"], table.loc[:1, "city"] = [48213.5] + [np.nan] * 89, "Zqville"
    options = {
        "label": "disease",
        "site": "site",
        "partition": partition,
        "clients": 30,
        "rounds": 1,
    }
    result = run(data=table, test_fraction=0, **options)
    saved = (result.folder / "model.safetensors").read_bytes()
    assert b"Zq" not in saved and b"48213" not in saved
    age, *_ = result.summary.inputs["features"]
    assert (age["name"], age["mean"]) == ("age", pytest.approx(table.age.mean()))
    table.loc[5, "disease"] = "see the letter to Mrs Zq"
    with pytest.raises(InputError, match="Fewer than 5 people have the label 'see the letter"):
        run(data=table, **options)


def test_a_site_may_use_a_class_that_another_site_named(tmp_path):
    study = hospitals(tmp_path)
    for site, rows in ((0, 2), (1, 12)):
        table = pd.read_csv(study.files[site])
        table.loc[: rows - 1, "disease"] = "unsure"
        table.to_csv(study.files[site], index=False)
    assert study.serve(**RUN, test_fraction=0).summary.classes == ["healthy", "sick", "unsure"]
    assert not any(b"unsure" in entry.raw for entry in study.log if entry.site == 0)


def test_with_a_codebook_a_site_names_no_other_column(tmp_path):
    study = hospitals(tmp_path)
    result = study.serve(**RUN, schema=tmp_path / "codebook.toml")
    assert not any(b"pressure" in entry.raw for entry in study.log)
    assert len(unskew.load(result.folder).predict(study.files[0])) == 60
    assert any("--schema does not name them: blood pressure" in line for line in study.said_at["a"])


def test_a_sites_own_options_follow_a_column_that_the_coordinator_renames(tmp_path):
    own = {"recode": ["city:Zürich=elsewhere"], "missing": ["city=São Paulo"]}
    study = hospitals(tmp_path, **own)
    result = study.serve(**RUN, rename=["city=smoker", "smoker=city"])
    features = {feature["name"]: feature for feature in result.summary.inputs["features"]}
    assert features["smoker"]["categories"] == ["elsewhere", "Oslo, Norway"]


def test_a_label_that_is_a_value_does_not_make_its_row_the_header(tmp_path):
    study = hospitals(tmp_path)
    with pytest.raises(InputError, match="Its operator has the reason"):
        study.serve(**RUN | {"label": "sick"})
    assert not any(b"2023" in entry.raw for entry in study.log)


def with_a_title(table, file):
    file.write_text("Export of 3 May\n\n" + table.to_csv(index=False, sep=";", decimal=","))


@pytest.mark.parametrize(
    ("suffix", "save", "joining"),
    [
        ("csv", with_a_title, {}),
        ("csv", lambda table, file: table.to_csv(file), {}),
        ("csv", lambda table, file: table.assign(**{"": None}).to_csv(file, index=False), {}),
        (
            "csv",
            lambda table, file: table.to_csv(file, index=False, header=False),
            {"columns": [*patients()]},
        ),
        ("xlsx", lambda table, file: table.to_excel(file, index=False, startrow=2), {}),
        ("parquet", lambda table, file: table.to_parquet(file), {}),
    ],
)
def test_a_site_finds_its_files_layout_without_the_coordinator(suffix, save, joining, tmp_path):
    files = [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for seed, file in enumerate(files):
        save(patients(60, seed), file)
    study = Study(tmp_path, None, names="ab", files=files, drop=["balance"], **joining)
    served = study.serve(**RUN, rename=["age=years"])
    clean = {name: patients(60, seed).drop(columns="balance") for seed, name in enumerate("ab")}
    simulated = unskew.run(data=clean, out=tmp_path / "simulated", quiet=True, **RUN)
    assert served.summary.inputs["features"][0]["name"] == "years"
    assert served.test.loss == pytest.approx(simulated.test.loss, abs=1e-6)


def test_a_site_with_three_events_is_named_as_uncounted_and_keeps_a_model_that_ranks(run):
    rng, site = np.random.default_rng(0), np.repeat(["few", "many"], 60)
    risk = rng.normal(size=120)
    died = np.where(site == "few", risk >= np.sort(risk[:60])[-3], risk > 0)
    table = pd.DataFrame({"risk": risk, "days": np.exp(5 - risk), "died": died * 1, "site": site})
    options = {"time": "days", "event": "died", "site": "site", "rounds": 1, "lr": 1e-9}
    result = run(data=table, method="best", test_fraction=0, validation_fraction=0, **options)
    assert "at sites with too few of either (60)" in result.summary.description
    predicted = unskew.load(result.folder, site="few").predict(table[:60])
    assert np.corrcoef(predicted, risk[:60])[0, 1] > 0.5
