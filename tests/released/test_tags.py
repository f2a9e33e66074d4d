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
# Version 2 added these, also in sites' stored answers. A coordinator's `.site-answers` only spares
# a wait for silent sites, and one that cannot be read is asked for again.
STORED_BY_2 = """aggregators.Encoded aggregators.Slot deployment.StoredAnswer deployment.TaskAnswer
methods.Clusters methods.FedAdamState methods.FedAvgMState methods.FedExpState methods.PipelineState
methods.Prototypes unskew:AutoState unskew:Binning unskew:Blend unskew:BoostRound unskew:BoostState
unskew:Classification unskew:ColumnStats unskew:Columns unskew:Design
unskew:Feature unskew:Forest unskew:GlmFit unskew:GlmState unskew:GlmSums unskew:GroupNets
unskew:GroupSums unskew:InputPart unskew:LinearModel unskew:Margins unskew:Member
unskew:Offer unskew:ReadOptions unskew:Refitted unskew:Regression unskew:RowCounts
unskew:Schema unskew:Survival unskew:Term unskew:Trees"""


def test_every_stored_tag_still_names_a_record():
    import unskew.site.stored_answers
    import unskew.site.versions  # noqa: F401

    assert not set(f"{STORED} {STORED_BY_2}".split()) - RECORDS.keys()
