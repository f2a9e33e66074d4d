"""The queries that can take anything from a real site. A site answers no other that would."""

from unskew.queries.base import Query
from unskew.queries.estimate.census import CountTerms
from unskew.queries.estimate.geometry import CrossProducts, Leverage
from unskew.queries.gains import Pairing
from unskew.queries.lists import describe, formula, impute, random, solver
from unskew.queries.noisy_statistics import NoisyStatistics
from unskew.queries.other_levels import OtherValues
from unskew.queries.schema.census import Census
from unskew.queries.schema.outline import Outline
from unskew.queries.schema.summary import Summary
from unskew.queries.scores import ScoreRequest
from unskew.queries.selection import Flow
from unskew.queries.setup import Keys, Sizes, Terms
from unskew.queries.training import TaskRequest

QUERIES: tuple[type[Query], ...] = (
    Terms,
    Outline,
    Census,
    Summary,
    Sizes,
    Keys,
    TaskRequest,
    ScoreRequest,
    Pairing,
    NoisyStatistics,
    OtherValues,
    Flow,
    CountTerms,
    CrossProducts,
    Leverage,
    *describe.QUERIES,
    *formula.QUERIES,
    *solver.QUERIES,
    *random.QUERIES,
    *impute.QUERIES,
)
RELEASES = {release.name: release for query in QUERIES for release in query.releases}
ANALYSES = {
    "describe": describe.QUERIES,
    "estimate": (
        CountTerms,
        CrossProducts,
        Leverage,
        *formula.QUERIES,
        *solver.QUERIES,
        *random.QUERIES,
        *impute.QUERIES,
    ),
}
