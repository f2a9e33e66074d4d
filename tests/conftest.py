import os
import signal
import tempfile
from itertools import count

import pytest
from hypothesis import settings

import unskew
from tests.helpers import DEVICE
from unskew.runs.files.metrics import MetricsLog

os.environ["UNSKEW_OFFLINE"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["XDG_CACHE_HOME"] = f"{tempfile.gettempdir()}/unskew-tests-{os.getuid()}"

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "report: the test needs the real report.html")


@pytest.fixture(autouse=True)
def _skip_drawing(request, monkeypatch):
    """Drawing a report takes longer than most tests' training."""
    if not request.node.get_closest_marker("report"):
        monkeypatch.setattr("unskew.report.pages._sections", lambda runs: [])
        monkeypatch.setattr("unskew.report.studies.publish._drawn", lambda study: {})


@pytest.fixture
def run(tmp_path):
    """`unskew.run`, quietly and into a new folder each time."""
    folders = (tmp_path / f"run{number}" for number in count())
    defaults = {"quiet": True, "workers": 1, "device": DEVICE}
    return lambda **options: unskew.run(**{"out": next(folders), **defaults, **options})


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
