"""A site keeps its studies apart: the model that it predicts with, and the page that shows them."""

import html
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import unskew
from tests.analyses.trial import at_real_sites, trial
from tests.deployment.carried import Consortium
from unskew.cli.main import app
from unskew.comparison.site_models import models_in_use
from unskew.comparison.site_verdicts import read_verdicts, write_verdicts
from unskew.deployment.site_process.state_folder import open_state_folder
from unskew.site.study_record import read_record, study_folders

RELEASED = Path(__file__).parents[1] / "released"
TRAINING = {"label": "died", "drop": "days", "model": "logreg", "rounds": 2}
RUN = TRAINING | {"method": "fedavg"}


def hospital(folder):
    return at_real_sites(folder, trial().query("site == 'a'"))


def study_for(state, purpose):
    (study,) = [s for s in study_folders(state) if read_record(s).outline.purpose == purpose]
    return study


def run_in_use(folder):
    return unskew.load(folder)._trained.file.parent.name


def text_of(page):
    text = re.sub(r"<style>.*?</style>|<[^>]*>", " ", page.read_text(encoding="utf-8"), flags=re.S)
    return " ".join(html.unescape(text).split())


def assert_an_earlier_verdict_is_kept(state, fingerprint):
    """Turn a comparison's state into that of a release without studies, and add another verdict."""
    study = state / "studies" / fingerprint
    verdicts = read_verdicts(study / "verdict.json")
    (state / "verdict.json").write_text(verdicts.model_dump_json(exclude={"study"}))
    page = (study / "report.html").replace(state / "report.html").read_bytes()
    (study / "study.json").unlink()
    with open_state_folder(state, "a") as opened:
        opened.write_page(None)
        write_verdicts(state, study, verdicts.model_copy(update={"advice": None, "run": None}))
        opened.write_page(None)
    assert (state / "earlier-report.html").read_bytes() == page
    assert run_in_use(state) == verdicts.run and "Advice for a" in text_of(state / "report.html")


@pytest.mark.parametrize("methods", ["local,fedavg", "fedprox,fedavg"])
def test_the_recommended_config_completes_a_comparison_and_a_trial_does_not(tmp_path, methods):
    sites = at_real_sites(tmp_path, trial().query("site != 'c'"))
    more = {"baseline": "local"} if "local" in methods else {"validation_fraction": 0.3}
    compared = sites.serve(methods=methods, folds=1, seeds=0, purpose="main", **TRAINING | more)
    state = sites.state("a")
    main = study_for(state, "main")
    assert run_in_use(state) in read_record(main).runs
    config = compared.folder / "recommended.toml"
    if has_verdict := "local" in methods:
        verdict = json.loads((main / "verdict.json").read_text())
        assert verdict == json.loads((state / "verdict.json").read_text())
        assert run_in_use(state) == verdict["run"]
        assert "Advice for a" in text_of(state / "report.html") and (main / "report.html").exists()
        assert_an_earlier_verdict_is_kept(shutil.copytree(state, tmp_path / "earlier"), main.name)
    sites.serve("final", config=config, purpose="final")
    if has_verdict and verdict["advice"]["use"] == "alone":
        assert run_in_use(state) == verdict["run"]
        sites.serve(
            "alone", config=(config := config.with_name("advised-alone.toml")), purpose="own"
        )
    (final,) = read_record(study_for(state, "own" if "alone" in config.name else "final")).runs
    assert run_in_use(state) == run_in_use(main) == final

    sites.serve("trial", config=config, rounds=1, purpose="trial")
    with pytest.raises(unskew.InputError, match="holds models of 2 studies"):
        unskew.load(state)
    assert run_in_use(main) == final != run_in_use(study_for(state, "trial"))


def test_after_a_side_study_each_command_asks_and_its_suggestion_works(tmp_path):
    sites = hospital(tmp_path)
    sites.serve("main", purpose="Death after a stroke", **RUN)
    state, rows = sites.state("a"), str(tmp_path / "a.csv")
    before = CliRunner().invoke(app, ["predict", str(state), rows, "--missing", "-9"])
    main = study_for(state, "Death after a stroke")
    assert re.search(
        rf'died \(0, 1\) .* {main.name} of .* \("Death after a stroke"\)', before.stderr
    )
    sites.serve("side", **RUN | {"drop": "days,age"})
    for words in (
        ["predict", rows, "--missing", "-9"],
        ["evaluate", rows],
        ["export", "--model", "onnx"],
    ):
        asked = CliRunner().invoke(app, [words[0], str(state), *words[1:]])
        offered = [shlex.split(line) for line in asked.stderr.splitlines() if "  unskew " in line]
        assert (asked.exit_code, len(offered)) == (2, 2)
        assert offered[0] == ["unskew", words[0], str(main), *words[1:]]
    after = CliRunner().invoke(app, ["predict", str(main), rows, "--missing", "-9"])
    assert (after.stdout, after.stderr) == (before.stdout, before.stderr)
    assert main.name in unskew.load(state / "runs" / run_in_use(main)).notes[0]
    page = text_of(state / "report.html")
    assert all(f"unskew predict {study} FILE" in page for study in study_folders(state))


def test_an_unfinished_study_never_takes_the_place_of_another(tmp_path):
    sites = hospital(tmp_path)
    state = sites.state("a")
    sites.sends_home = False
    sites.serve("unfinished", purpose="unfinished", **RUN)
    unfinished = study_for(state, "unfinished")
    assert unfinished.name in unskew.load(state).notes[0]  # it lacks only word of its end
    sites.serve("second", purpose="second", **RUN)
    with pytest.raises(unskew.InputError, match=f"(?s)not seen finish.*{unfinished.name}"):
        unskew.load(state)
    assert "has not finished" in unskew.load(unfinished).notes[-1]
    sites.sends_home = True
    sites.serve("finished", purpose="finished", **RUN)
    in_use = run_in_use(state)
    assert [in_use] == read_record(study_for(state, "finished")).runs
    sites.sends_home = False
    sites.serve("repeated", purpose="finished", **RUN)
    assert run_in_use(state) == in_use


def test_a_comparison_that_gains_a_method_is_no_second_study(tmp_path):
    sites = hospital(tmp_path)
    for methods in ("fedavg,fedprox", "fedavg,fedprox,fednova"):
        sites.serve(methods=methods, folds=1, seeds=0, **TRAINING)
    assert len(study_folders(sites.state("a"))) == 2
    assert len(models_in_use(sites.state("a"))) == 1


@pytest.mark.parametrize("stored", ["v1/served/finished-a", "v2/served/private/finished-a"])
def test_the_state_of_a_release_gets_a_page_and_keeps_its_model(tmp_path, stored):
    shutil.copytree(RELEASED / stored, state := tmp_path / "state")
    (state / "seed").write_bytes(bytes(32))
    log, (run,) = (state / "audit.jsonl").read_bytes(), (state / "runs").iterdir()
    with open_state_folder(state, "a") as opened:
        opened.write_page(1.5)
    page = text_of(state / "report.html")
    assert f"{len(log.splitlines())} answers" in page and f"unskew predict {state} FILE" in page
    assert f"spent ε = {int('private' in stored)}" in page.replace("0.99", "1") and "is 1.5" in page
    assert [model.run for model in models_in_use(state)] == [run]
    assert (state / "audit.jsonl").read_bytes() == log


def test_a_study_by_files_has_one_statement_and_a_copy_of_each_answer(tmp_path):
    purpose = "<script>alert(1)</script> & {{ 7 * 7 }}"
    consortium = Consortium(tmp_path, formula="pressure ~ age + treated", purpose=purpose)
    consortium.advance(1)
    said, state = consortium.join("a").said, consortium.state("a")
    copy = Path(re.search("Read what the answer holds: (.*)", said)[1])
    assert "What a sends in exchange 2" in text_of(copy) and "Masked" in text_of(copy)
    assert "Approved, and not finished" in text_of(state / "report.html")
    consortium.answer_all("bc")
    consortium.finish()
    (study,) = study_folders(state)
    assert list(state.rglob("privacy.md")) == [study / "privacy.md"]
    statement, page = (study / "privacy.md").read_text(encoding="utf-8"), state / "report.html"
    for release in ("How many rows and people an analysis uses", "summed products of each pair"):
        assert release in statement and release in text_of(page)
    links = re.findall(r'href="([^#"]*\.(?:html|md))"', page.read_text(encoding="utf-8"))
    assert {state / link for link in links} == {*study.glob("answers/*"), study / "privacy.md"}
    assert len(links) - 1 == len((state / "audit.jsonl").read_text().splitlines())
    assert "Finished" in text_of(page) and "Other sites b, c" in text_of(page)
    for file in (page, copy):
        assert purpose in text_of(file) and "<script" not in file.read_text(encoding="utf-8")
