"""A site takes part only in a plan that it approved, and only in what that plan covers."""

import io
import json
import shlex
from dataclasses import replace
from functools import partial

import pytest

import unskew
from tests.analyses.trial import CODEBOOK, at_real_sites, trial
from tests.privacy.in_process import Study
from tests.processes import NO_RULES, net
from unskew.api.serve import serve
from unskew.certificates.authority import Authority
from unskew.certificates.bundle import Roster
from unskew.core.codec import decode, encode
from unskew.core.errors import InputError
from unskew.core.tree import FIELDS
from unskew.data.splits.holdout_options import Holdout
from unskew.data.variables import Variable
from unskew.deployment.coordinator.connect import propose
from unskew.deployment.messages import RunSetup
from unskew.deployment.plans.plan import read_plan
from unskew.deployment.site_process.approval import NotApproved
from unskew.deployment.site_process.join import join
from unskew.deployment.site_process.studies import studies_in
from unskew.options.sites import JoinOptions
from unskew.privacy.ledger import PrivacyLedger
from unskew.privacy.protections import Protections
from unskew.queries.base import Ask, DataSpec
from unskew.queries.estimate.model import Model
from unskew.queries.noisy_statistics import NoisyStatistics
from unskew.queries.schema.outline import Outline
from unskew.queries.selection import Selection
from unskew.queries.setup import Terms

PLAN = 'purpose = "Pressure by age"\nformula = "pressure ~ age"\nschema = "codebook.toml"\n'
RUN = {"method": "fedavg", "model": "logreg", "rounds": 1}


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "codebook.toml").write_text(CODEBOOK)
    (tmp_path / "plan.toml").write_text(PLAN)
    return str(tmp_path / "plan.toml")


@pytest.fixture
def study(tmp_path):
    return at_real_sites(tmp_path, trial())


def type_at_terminal(monkeypatch, words):
    monkeypatch.setattr("sys.stdin", terminal := io.StringIO(words))
    terminal.isatty = lambda: True
    return terminal


def statuses(study, name):
    records = (folder.record for folder in studies_in(study.state(name)))
    return sorted([event.status for event in record.events] for record in records)


def suggested_plan(error):
    command = next(line for line in str(error.value).splitlines() if "--plan" in line)
    return shlex.split(command)[-1]


def test_with_nobody_to_ask_a_site_sends_nothing_and_names_the_command(study, plan):
    study.demands_of["a"] = {"yes": False}
    with pytest.raises(NotApproved) as error:
        study.serve(config=plan)
    assert not study.log and not (study.state("a") / "audit.jsonl").read_text()
    shown = " ".join(study.shown_at["a"])
    assert all(
        words in shown for words in ("Pressure by age", "a, b, c", "pressure ~ age", "masked")
    )
    study.demands_of["a"] = {"plan": suggested_plan(error)}
    assert study.serve(config=plan).params["age"]
    assert statuses(study, "a") == [["proposed", "approved", "finished"]]


def test_a_yes_at_the_terminal_holds_until_the_study_has_finished(study, plan, monkeypatch):
    study.demands_of["a"] = {"yes": False}
    terminal = type_at_terminal(monkeypatch, "\nperhaps\nYes\nno\n")
    restarts = iter(["site"])
    study.kill = lambda exchange, _: next(restarts, None) if len(study.log) == 4 else None
    study.serve(config=plan)
    assert (study.kills, len(study.shown_at["a"]), terminal.tell()) == (1, 1, 13)
    study.log.clear()
    with pytest.raises(InputError, match="The site a stopped. Its operator declined"):
        study.serve("again", config=plan)
    assert not any(getattr(entry.answer, "clear", None) for entry in study.log if entry.site == 0)


@pytest.mark.parametrize(
    ("changed", "named"),
    [
        ({"formula": "pressure ~ age + sex"}, "formula"),
        ({"secure_aggregation": False, "min_cell": 1}, "min_cell, secure_aggregation"),
        ({"purpose": "Another"}, "purpose"),
    ],
)
def test_a_site_with_a_plan_takes_part_in_no_other(changed, named, study, plan):
    study.demands = {"plan": plan}
    with pytest.raises(InputError, match=f"approved a plan that differs in {named}\\."):
        study.serve(config=plan, **changed)
    assert not study.released()
    assert study.serve(config=plan).params["age"]


def test_resume_says_how_to_go_on_with_a_study_that_had_not_begun(study, plan):
    study.demands = {"plan": plan}
    with pytest.raises(InputError, match="differs in purpose"):
        study.serve("begun", config=plan, purpose="Another")
    with pytest.raises(InputError, match="Run the command that began it again"):
        unskew.resume(study.folder / "begun")


def test_a_failed_study_leaves_the_site_ready_for_the_next(study):
    stopped = study._stop
    study._stop = lambda name: None
    with pytest.raises(InputError, match="Its file has no column 'dead'") as error:
        study.serve("typo", label="dead", **RUN)
    assert "pressure" not in str(error.value)
    desks, study._stop = dict(study.sites), stopped
    assert study.serve(label="died", **RUN).status == "finished"
    assert study.sites == desks
    assert [events[-1] for events in statuses(study, "a")] == ["finished", "stopped"]


def test_a_site_that_leaves_needs_the_others_approval_and_no_deleted_file(tmp_path, plan):
    table = trial(400).assign(site=list("abcd") * 100)
    study = at_real_sites(tmp_path, table, plan=plan, require_secure_aggregation=True)
    (tmp_path / "plan.toml").write_text(PLAN + "secure_aggregation = true")
    study.serve("four", config=plan)
    Authority(study.network.certs).revoke("d")
    with pytest.raises(NotApproved, match="without d") as error:
        study.serve(config=plan)
    study.demands = {"require_secure_aggregation": True}
    with pytest.raises(InputError, match="approve the new sites"):  # --yes is not enough
        study.serve(config=plan)
    assert any(suggested_plan(error) in line for line in study.said_at["a"])
    study.demands |= {"plan": str(tmp_path / "out/for-sites/plan.toml")}
    assert study.serve(config=plan).nobs == 300
    assert list(json.loads((study.state("a") / "cohort.json").read_text())["sites"]) == list("abc")


def test_a_plan_that_names_keys_is_refused_with_others(study, plan, tmp_path):
    study.serve("first", config=plan)
    authority = Authority(study.network.certs)
    authority.revoke("c")
    authority.add_sites(["c"])
    study.demands = {"plan": str(tmp_path / "first/for-sites/plan.toml")}
    with pytest.raises(InputError, match="differs in the sites' keys"):
        study.serve(config=plan)


def test_data_that_changes_within_a_study_stops_it(study, plan, tmp_path):
    def change_and_restart(exchange, moment):
        if exchange.site == 0 and len(study.log) == 7:
            (tmp_path / "a.csv").write_text("".join(lines[:-1]))
            return "site"
        return None

    lines = (tmp_path / "a.csv").read_text().splitlines(keepends=True)
    study.kill = change_and_restart
    with pytest.raises(InputError, match="Its data has changed since the study began"):
        study.serve(config=plan)


def changed(tree, kind, change):
    """Return `tree` with `change` applied to each record of this `kind`."""
    if isinstance(tree, kind):
        return change(tree)
    if type(tree) in FIELDS:
        return replace(
            tree, **{f: changed(getattr(tree, f), kind, change) for f in FIELDS[type(tree)]}
        )
    if type(tree) in (list, tuple):
        return type(tree)(changed(item, kind, change) for item in tree)
    return tree


def with_reading(**options):
    return lambda spec: replace(spec, reading=replace(spec.reading, **options))


@pytest.mark.parametrize(
    ("kind", "change", "complaint"),
    [
        (Model, lambda model: replace(model, formula="age ~ pressure"), "another formula"),
        (Model, lambda model: replace(model, family="cox"), "another family"),
        (Model, lambda model: replace(model, site_effect="none"), "another effect of the site"),
        (Model, lambda model: replace(model, imputation=model), "imputed values"),
        (Variable, lambda variable: replace(variable, name="1"), "other columns"),
        (Selection, lambda rows: replace(rows, where="age > 50"), "other inclusion criteria"),
        (DataSpec, with_reading(needed=()), "other columns"),
        (DataSpec, with_reading(recode=("age:97=0",)), "another way to read"),
        (DataSpec, lambda spec: replace(spec, holdout=Holdout(0.01)), "only some of its rows"),
        (Protections, lambda rules: replace(rules, masks=False), "weaker protections"),
        (Ask, lambda ask: replace(ask, rules=None), "weaker protections"),
        (Ask, lambda ask: replace(ask, query=Outline()) if ask.data else ask, "its layout leave"),
    ],
)
def test_an_analysis_is_held_to_its_plan(kind, change, complaint, study, plan):
    study.alter = lambda site, message: encode(changed(decode(message), kind, change))
    with pytest.raises(InputError, match=complaint):
        study.serve(config=plan)
    assert study.released() == {"terms"}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"method": "scaffold"}, "another method"),
        ({"model": "mlp"}, "another model"),
        ({"masked": False}, "a run without masks"),
        ({"names": ["a", "b", "x"]}, "other sites"),
    ],
)
def test_a_run_is_held_to_its_plan(change, complaint, tmp_path):
    study = Study(tmp_path, [40, 40, 40])
    study.alter = lambda site, message: encode(
        changed(decode(message), RunSetup, lambda setup: replace(setup, **change))
    )
    with pytest.raises(InputError, match=complaint):
        study.serve(**RUN)
    assert "counters" not in study.released()


def test_approving_a_plan_that_names_stratify_accepts_it_and_yes_does_not(tmp_path):
    (plan := tmp_path / "plan.toml").write_text('method = "stratify"\nmodel = "logreg"\nrounds = 1')
    study = Study(tmp_path, [40, 40], "ab")
    with pytest.raises(InputError, match="approve this plan, or name it in --accept"):
        study.serve("any", config=plan)
    study.demands = {"plan": str(plan)}
    assert study.serve(config=plan).status == "finished"
    assert "they give rows away" in study.shown_at["a"][0]


def test_the_code_of_a_plan_is_that_which_the_operator_names(tmp_path):
    (plan := tmp_path / "plan.toml").write_text(
        f"method = 'fedavg'\nmodel = '{net('batch_norm_net')}'"
    )
    (other := tmp_path / "other.py").write_text("def batch_norm_net(shape, classes): pass")
    study = Study(tmp_path, [40], "a", plan=str(plan))
    with pytest.raises(InputError, match=r"give --model FILE\.py:batch_norm_net"):
        study.serve(config=plan)
    study._open["a"].close()
    study.demands["model"] = f"{other}:batch_norm_net"
    with pytest.raises(InputError, match="is not the code that the plan"):
        study.serve(config=plan)


def test_a_study_resumes_under_the_plan_that_was_approved(tmp_path):
    (plan := tmp_path / "plan.toml").write_text('method = "fedavg"\nmodel = "logreg"\nrounds = 3')
    study = Study(tmp_path, [40, 40, 40], plan=str(plan))

    def interrupt(exchange, moment):
        if getattr(exchange.query, "round", 0) == 2:
            raise KeyboardInterrupt

    study.kill = interrupt
    with pytest.raises(KeyboardInterrupt):
        study.serve(config=plan, checkpoint_every=1)
    study.kill = lambda exchange, moment: None
    with study._patched():
        assert unskew.resume(tmp_path / "out", quiet=True).status == "finished"
    assert len(studies_in(study.state("a"))) == 1


def test_the_model_behind_imputed_values_is_held_to_the_plan(tmp_path):
    def with_other_criteria(model):
        inner = replace(model, selection=replace(model.selection, where="age < 97"))
        return replace(model, imputation=[inner])

    study = at_real_sites(tmp_path, trial())
    study.alter = lambda site, message: encode(changed(decode(message), Model, with_other_criteria))
    with pytest.raises(InputError, match="other inclusion criteria"):
        study.serve(formula="pressure ~ age", impute=2)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (RunSetup, lambda setup: replace(setup, options=setup.options | {"delta": 0.5})),
        (NoisyStatistics, lambda query: replace(query, delta=0.5)),
    ],
)
def test_a_plan_without_a_delta_has_the_default(kind, change, tmp_path):
    (codebook := tmp_path / "codebook.toml").write_text(f"classes = [0, 1]\n{CODEBOOK}")
    study = at_real_sites(tmp_path, trial().assign(site="a"))
    study.alter = lambda site, message: encode(changed(decode(message), kind, change))
    command = partial(study.serve, **RUN) if kind is RunSetup else study.statistics
    with pytest.raises(InputError, match="less noise"):
        command(label="died", schema=codebook, epsilon=1)
    assert not PrivacyLedger(study.state("a")).charges


@pytest.mark.parametrize("kind", ["run", "statistics"])
def test_an_approved_plan_spends_its_epsilon_once(kind, tmp_path):
    (tmp_path / "codebook.toml").write_text(f"classes = [0, 1]\n{CODEBOOK}")
    switch = "statistics = true" if kind == "statistics" else 'method = "fedavg"\nrounds = 1'
    (plan := tmp_path / "plan.toml").write_text(
        f'{switch}\nlabel = "died"\nschema = "codebook.toml"\nepsilon = 1\nmodel = "logreg"'
    )
    study = at_real_sites(tmp_path, trial().assign(site="a"), plan=str(plan))
    command = study.statistics if kind == "statistics" else study.serve
    command("first", config=plan, epsilon=1)
    with pytest.raises(InputError, match="It approved ε = 1 for this study"):
        command("second", config=plan, epsilon=1)
    assert PrivacyLedger(study.state("a")).epsilon() == pytest.approx(1, abs=0.02)


def test_a_request_is_a_repeat_also_if_only_one_route_had_an_earlier_run(study, plan):
    roster = Roster.read(study.network.certs / "server")
    certificates = {name: roster.certificate(name) for name in study.names}
    proposal = encode(propose(read_plan(plan), certificates, "00" * 8, by_files=True))
    replies = []
    for setup in (b"of the last run that a connection brought", b""):
        study._client("a")
        study.sites["a"].meet(proposal)
        study.sites["a"].set_up(setup)
        replies.append(study.sites["a"].answer(encode(Ask(Terms()))))
        study._stop("a")
    assert replies[1].message == replies[0].message  # which a new signature would change


@pytest.mark.slow
def test_sites_connect_under_a_roster_without_their_certificates(network, tmp_path):
    server = network.certs / "server"
    (server / "roster.json").write_text('{"format": 1, "sites": ["a"], "revoked": []}')
    site = network.join("a", *NO_RULES)
    served = serve(out=tmp_path / "out", quiet=True, min_cell=0, **network.place, **RUN)
    assert served.status == "finished"
    assert site.status() == 0


def test_a_site_with_a_plan_checks_its_file_before_it_dials(study, plan, tmp_path):
    trial().assign(age=999).to_csv(tmp_path / "a.csv", index=False)
    own = {"certs": tmp_path / "certs/a", "state": tmp_path / "a", "data": tmp_path / "a.csv"}
    options = {key: str(path) for key, path in own.items()} | {"address": study.network.address}
    with pytest.raises(InputError, match="does not pass the check. Column 'age'"):
        join(JoinOptions.of(options | {"plan": plan}))


@pytest.mark.slow
def test_processes_outlast_a_typing_error_and_one_without_approval_exits(network, tmp_path):
    (site_file := tmp_path / "site.toml").write_text(
        f"address = '{network.address}'\ncerts = 'certs/a'\nstate = 'a'\ndata = 'a.npz'"
    )
    run = ("--sites", "a", "--model", "logreg", "--rounds", 1)
    coordinator = network.serve("--method", "fedavg", *run)
    unattended = network.start("join", site_file, *NO_RULES)
    assert unattended.status() == 2
    command = next(line for line in unattended.said.splitlines() if "  unskew join" in line)
    coordinator.kill()
    site = network.start(*shlex.split(command)[1:])
    mistyped = network.serve("--method", "fedavgm", *run, out="typo")
    assert mistyped.status() == 2
    assert "differs in method" in mistyped.said
    assert (network.serve("--method", "fedavg", *run).status(), site.status()) == (0, 0)
