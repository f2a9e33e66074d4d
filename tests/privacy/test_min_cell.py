"""What a site with `--min-cell` lets out, read from the messages that it sent."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from unskew.data.schema.messages import RowSummary, SiteOutline
from unskew.deployment.run_messages import ScoreAnswer, SiteFailure, TaskAnswer
from unskew.deployment.setup_messages import SiteInfo
from unskew.deployment.site_process.min_cell import reported_counts

from tests.privacy.in_process import Study
from unskew.core.errors import InputError
from unskew.deployment.site_process.policy import Demands, Policy
from unskew.deployment.tasks import tasks_of
from unskew.methods.catalogue import METHODS
from unskew.outcomes.gains import Gain, Withheld

QUICK = {"model": "logreg", "rounds": 1, "label": "y", "min_category": 1}


def table(counts):
    rows = np.arange(sum(counts))
    return pd.DataFrame(
        {
            "patient": rows // 20,
            "x": np.sin(rows),
            "gaps": np.where(rows < 2, np.nan, np.cos(rows)),
            "flag": (rows < 3).astype(int),
            "ward": np.where(rows < 2, "rare", np.where(rows < 12, "east", "west")),
            "y": np.repeat(list("pqr")[: len(counts)], counts),
        }
    )


def study_of(folder, *counts):
    files = [folder / f"{name}.csv" for name in "abc"]
    for file, own in zip(files, counts, strict=True):
        table(own).to_csv(file, index=False)
    return Study(folder, None, files=files, min_cell=5)


def sent(study, site, kind):
    return [e.answer for e in study.log if e.site == site and isinstance(e.answer, kind)]


@given(st.lists(st.integers(0, 12), min_size=1, max_size=6).filter(lambda row: sum(row) >= 5))
def test_no_small_cell_is_told_or_follows_from_the_total(counts):
    told = reported_counts(np.array(counts), 5)
    assert all(
        n is None or (n == true and not 0 < n < 5) for n, true in zip(told, counts, strict=True)
    )
    rest = sum(counts) - sum(filter(None, told))
    assert (told.count(None), rest) == (0, 0) or (told.count(None) > 1 and rest >= 5)


def test_small_cells_are_withheld_from_every_statistic(tmp_path):
    study = study_of(tmp_path, (50, 7, 2), (20, 20, 20), (20, 20, 0))
    result = study.serve(method="fedavg", test_fraction=0, drop=["patient"], **QUICK)
    assert [site.label_counts for site in result.sites] == [[50, None, None], [20] * 3, [20, 20, 0]]
    outline, summary = sent(study, 0, SiteOutline)[-1], sent(study, 0, RowSummary)[-1]
    assert outline.classes == {"p": 50, "q": 0, "r": 0}
    assert [column.blanks for column in outline.columns] == [0] * 4
    assert summary.moments.count.tolist() == [59, 59, 0]
    assert summary.moments.mean.tolist()[1:] == pytest.approx([np.cos(np.arange(2, 59)).mean(), 0])
    assert summary.categories == ({"east": 0, "west": 47},)
    assert summary.signs.chance_changes == 0 < sent(study, 1, RowSummary)[0].signs.chance_changes
    assert any("may be partial" in note for note in result.summary.notes)
    assert "no count of 1 to 4 rows" in next(study.state("a").glob("runs/*/privacy.md")).read_text()


def test_a_withheld_count_adds_nothing_to_a_masked_sum(tmp_path):
    study = study_of(tmp_path, (50, 7, 2), (20, 20, 20), (20, 20, 0))
    result = study.serve(method="fedavg", test_fraction=0, secure_aggregation=True, **QUICK)
    assert result.summary.label_totals == [40, 40, 20]


def test_scores_and_verdicts_need_enough_held_out_rows(tmp_path):
    study = study_of(tmp_path, (8, 7), (90, 10), (50, 50))
    study.serve(methods="local,fedavg", seeds=[0], folds=1, **QUICK)
    few, lopsided, ample = (sent(study, site, ScoreAnswer)[-1] for site in range(3))
    assert (few.scores.values, few.summaries) == ({}, {})
    assert {k for k, v in lopsided.scores.values.items() if v is not None} == {"accuracy", "loss"}
    assert lopsided.summaries.keys() == {"accuracy", "loss"}
    assert ample.scores["auc"] is not None and ample.risks is None
    verdicts = [type(sent(study, site, Gain | Withheld)[0]) for site in range(3)]
    assert verdicts == [Withheld, Withheld, Gain]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"test_fraction": 0.95}, "fewer training rows"),
        ({"group": "patient"}, "fewer training groups"),
    ],
)
def test_a_site_with_too_few_rows_refuses(options, reason, tmp_path):
    study = study_of(tmp_path, *[(30, 30)] * 3)
    with pytest.raises(InputError, match=reason):
        study.serve(**QUICK | {"method": "fedavg"} | options)
    assert isinstance(study.log[-1].answer, SiteFailure) and not sent(study, 0, TaskAnswer)


@pytest.mark.parametrize(
    ("method", "fix"),
    [("stratify", "Leave it out"), ("boost", "Leave it out"), ("glm", "Add --sec")],
)
def test_a_method_that_sends_counts_is_refused_at_both_ends(method, fix, tmp_path, monkeypatch):
    study = study_of(tmp_path, *[(30, 30)] * 3)
    with pytest.raises(InputError, match=f"would refuse {method}, which sends counts.*{fix}"):
        study.serve(method=method, **QUICK)
    monkeypatch.setattr("unskew.runs.privacy.masking.min_cell_fault", lambda kind, secure: None)
    with pytest.raises(InputError, match=f"The site a stopped.*{method}, which sends counts"):
        study.serve(method=method, **QUICK)
    assert not sent(study, 0, TaskAnswer)


def test_auto_cannot_be_asked_for_the_counts_of_the_models_that_it_borrows():
    tasks, policy = tasks_of(METHODS["auto"]()), Policy([], [], [], Demands(min_cell=5))
    barred = [tasks.keys() - policy.allowed(tasks, secure).keys() for secure in (False, True)]
    names = [{name.partition(":")[2] for name in own} for own in barred]
    assert names == [{"glm_sums", "boost_sums"}, {"boost_sums"}]


def test_auto_runs_under_both_protections_and_uses_no_handful_of_validation_rows(tmp_path):
    study = study_of(tmp_path, (8, 7), (40, 20), (30, 30))
    result = study.serve(method="auto", secure_aggregation=True, **QUICK)
    assert result.status == "finished"
    assert result.summary.chosen["left_out"].keys() == {"boost", "groups"}
    held = [sent(study, site, SiteInfo)[-1].validation for site in range(3)]
    assert held[0] == 0 and result.summary.validation.rows == sum(held) > 0
