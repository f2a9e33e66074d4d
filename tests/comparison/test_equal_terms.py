"""A comparison gives its methods the same work, and says what each was trained with."""

import shutil

import numpy as np
import pytest

import unskew
from tests.tables import patients
from unskew.comparison.plan import plan
from unskew.comparison.ranking import paired_difference
from unskew.methods.catalogue import NET_METHODS
from unskew.options.compare import CompareConfig
from unskew.options.files import IN_MEMORY
from unskew.report.curves import read_curves, score_curves
from unskew.report.findings import read_findings
from unskew.runs.files.metrics import read_metrics
from unskew.runs.inputs import Inputs

WORK = ("rounds", "epochs", "steps", "batch_size", "converge")
EAGER = IN_MEMORY + "Eager"
QUIET = {"workers": 1, "quiet": True}


class Eager(unskew.FedAvg):
    defaults = {"rounds": 9, "steps": 30, "batch_size": 8, "lr": 0.05}


def planned(methods, earlier=(), **options):
    config = CompareConfig.of({"data": "digits", "methods": methods, **options})
    return plan(config, Inputs(config, {EAGER: Eager}), earlier).runs


def work_of(run):
    return tuple(run.config[key] for key in WORK)


@pytest.mark.parametrize("options", [{}, {"rounds": 3}, {"converge": False}, {"steps": 4}])
def test_only_a_definition_sets_a_method_s_work_apart(options):
    runs = planned(["fedavg", EAGER, *NET_METHODS.keys() - {"fedavg"}], **options)
    apart = {run.method for run in runs if work_of(run) != work_of(runs[0])}
    assert apart == {"stratify", "stratify-single"}


def test_an_own_default_rate_is_searched_like_the_others_or_else_used():
    assert [run.config["lr"] for run in planned(["fedavg", EAGER])] == [None, None]
    assert [run.config["lr"] for run in planned([EAGER], rounds=1)] == [0.05]


def test_a_method_keeps_the_work_with_which_its_folder_was_begun():
    begun = planned(["fedamd"], rounds=3, param={"steps": 10, "batch_size": 64})
    fedamd, fedavg = planned(["fedamd", "fedavg"], begun, rounds=3)
    assert fedamd.config == begun[0].config
    assert work_of(fedavg) == (3, 1, None, 32, False)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return unskew.compare(
        data=patients(240, 0),
        label="disease",
        partition="iid",
        clients=3,
        methods=["fedavg", "fedprox", "fedamd", "glm"],
        seeds=[0, 1, 2],
        rounds=2,
        validation_fraction=0.2,
        param={"fedprox.mu": 0.25, "fedprox.steps": 7},
        out=tmp_path_factory.mktemp("equal") / "study",
        **QUIET,
    )


def test_every_exported_table_states_the_settings(study, tmp_path):
    tables = (study.folder / "tables.tex").read_text().split(r"\begin{table}")[1:]
    assert len(tables) >= 3
    for table in tables:
        for setting in ("7 steps", "1 epoch", "mu=0.25", "SGD with momentum 0.9", "0.03", "l2="):
            assert setting in table
    assert study.to_markdown().count("mu=0.25") == len(tables)


def test_unequal_local_work_is_named(study):
    for text in (str(study), (study.folder / "report.html").read_text(), study.to_markdown()):
        assert "The local work of fedprox differs from that of" in text


def test_curves_end_on_each_seed_s_last_score_and_show_their_spread(study, tmp_path):
    folder = shutil.copytree(study.folder, tmp_path / "study")
    log = folder / "fedavg_iid_seed1" / "metrics.jsonl"
    log.write_text(log.read_text().splitlines(keepends=True)[0])  # as if it had chosen one round
    (found,) = read_findings(folder, study.summary)
    curves = read_curves(found)
    for curve in curves:
        logs = [read_metrics(folder / run.folder) for run in found.reported[curve.name]]
        scores = [lines[-1]["test_accuracy"] for lines in logs]
        assert curve.costs[-1, 0] == max(map(len, logs))
        ends = curve.low[-1], curve.mean[-1], curve.high[-1]
        assert ends == pytest.approx((min(scores), np.mean(scores), max(scores)))
    axes = score_curves(curves * 2, found.lead).axes[0]
    bands = [shape for shape in axes.collections if shape.get_alpha()]
    assert len(bands) == 2 * len(curves)


def test_equal_differences_give_no_interval(study):
    (found,) = read_findings(study.folder, study.summary)
    one, other = (found.started[found.reported[name][0].folder] for name in ("fedavg", "glm"))
    twice = [{seed: [run] for seed in (0, 1)} for run in (one, other)]
    difference = paired_difference(*twice, "glm", found.lead)
    assert difference.mean == pytest.approx(one.score - other.score) and difference.low is None
