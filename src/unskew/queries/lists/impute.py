"""Queries that the catalogue includes."""

from unskew.queries.estimate.imputation import ImputationStep
from unskew.queries.estimate.imputation_counts import CountMissing

QUERIES: tuple = (CountMissing, ImputationStep)
