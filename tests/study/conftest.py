import signal

import pytest

from unskew.study.metrics import MetricsLog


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
