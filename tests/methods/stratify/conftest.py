import pytest

from unskew.federation.server import Federation
from unskew.methods.stratify import batch, labels, single


@pytest.fixture
def served(monkeypatch):
    """The rows that each site gave, for every step or visit: a list of {site: rows}."""
    asks, ask = [], Federation.ask

    def watched_ask(fed, task, *arguments):
        if task.__name__ in ("serve", "visit"):
            asks.append({})
        return ask(fed, task, *arguments)

    def watched_rows(site, tickets):
        asks[-1][site.index] = rows = labels.rows_for(site, tickets)
        return rows

    monkeypatch.setattr(Federation, "ask", watched_ask)
    for mode in (batch, single):
        monkeypatch.setattr(mode, "rows_for", watched_rows)
    return asks
