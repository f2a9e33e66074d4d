import pytest

from unskew.engines.relay import Relay
from unskew.federation.server import Federation
from unskew.methods.stratify import batch, labels, single


@pytest.fixture
def served(monkeypatch):
    """The rows that each site gave, for every step or visit: a list of {site: rows}."""
    asks, ask, relay = [], Federation.ask, Relay.run

    def watched_ask(fed, task, *arguments):
        if task.__name__ == "serve":
            asks.append({})
        return ask(fed, task, *arguments)

    def watched_rows(site, tickets):
        asks[-1][site.index] = rows = labels.rows_for(site, tickets)
        return rows

    def watched_visit(site, tickets):
        asks.append({})
        return watched_rows(site, tickets)

    def watched_relay(*arguments):
        before, ends = len(asks), relay(*arguments)
        if ends is None:  # the visit is begun again as an ask
            del asks[before:]
        return ends

    monkeypatch.setattr(Relay, "run", watched_relay)
    monkeypatch.setattr(Federation, "ask", watched_ask)
    monkeypatch.setattr(batch, "rows_for", watched_rows)
    monkeypatch.setattr(single, "rows_for", watched_visit)
    return asks
