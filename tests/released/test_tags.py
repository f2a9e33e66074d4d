import unskew.api.public
import unskew.api.serve  # noqa: F401
from unskew.core.tree import RECORDS

# Checkpoints, snapshots and sites' states of version 1 hold records under these names.
STORED = """core.Update core.Weights engines.EngineState engines.Ledger engines.SiteState
engines.Tally engines.Trainee methods.Bargaining methods.BvrState methods.Census methods.Coalitions
methods.FedAcgState methods.FedAmdState methods.FedDynState methods.FedPageState
methods.FedVarpState methods.RaceState methods.Relevance methods.ScaffoldState
methods.StratifyState skew.Discriminating skew.Duel skew.Front skew.Histograms skew.Private
skew.Search study.Checkpoint training.Moments"""


def test_every_stored_tag_still_names_a_record():
    import unskew.deployment.site.versions  # noqa: F401

    assert set(STORED.split()) <= RECORDS.keys()
