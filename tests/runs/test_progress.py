"""The one progress bar of a run or a comparison."""

import re

import pytest

from tests.helpers import clients
from unskew.runs import progress as module
from unskew.runs.progress import Progress


@pytest.fixture
def every_line(monkeypatch):
    monkeypatch.setattr(module, "DRAW_SECONDS", 0)
    monkeypatch.setattr(module, "LOG_SECONDS", 0)


def test_the_time_left_counts_all_runs_and_not_what_was_resumed(every_line, monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(module.time, "monotonic", lambda: now[0])
    progress = Progress()
    with progress.shown():
        progress.expect(4)
        progress.shares_elsewhere = lambda: [0.5]
        progress.begin_run("fedavg")
        progress.begin_stage("", 0.5)
        now[0] = 60
        progress.update("round 10", 1, "accuracy 90.0%")
    # One run's worth of work took a minute, and two and a half are left.
    assert capsys.readouterr().err == (
        "38%, 0:02:30 left, 0 of 4 runs done; fedavg: round 10, accuracy 90.0%\n"
    )


def test_a_comparisons_share_rises_through_every_search(every_line, compare, capsys):
    options = {"data": clients([40, 55]), "model": "logreg", "per_round": 2, "seeds": 1}
    compare(**options, methods="fedavg,fedprox", rounds=None, quiet=False)
    lines = re.findall(r"^(\d+)%.* of (\d+) runs done; (.*)", capsys.readouterr().err, re.MULTILINE)
    assert len({total for _, total, _ in lines}) == 1
    shares = [int(share) for share, *_ in lines]
    assert shares == sorted(shares)
    assert len(set(shares)) > 40 and shares[-1] == 100
    assert any(re.match(r"fedprox, .*: trying .*, round \d+", text) for *_, text in lines)
