import signal

import pytest

import unskew
from unskew.runs.files.metrics import MetricsLog


@pytest.fixture
def compare(tmp_path, request, monkeypatch):
    if not request.node.get_closest_marker("report"):
        monkeypatch.setattr("unskew.comparison.backend.Backend.skews", lambda *_: None)
    defaults = {"out": tmp_path / "study", "quiet": True, "workers": 1, "rounds": 3, "per_round": 4}
    return lambda **options: unskew.compare(**defaults | options)


@pytest.fixture
def interrupt_after(monkeypatch):
    def arrange(round_number):
        add, pending = MetricsLog.add, [round_number]

        def add_then_signal(log, line):
            add(log, line)
            if [line["round"]] == pending:
                pending.clear()
                signal.raise_signal(signal.SIGINT)

        monkeypatch.setattr(MetricsLog, "add", add_then_signal)

    return arrange
