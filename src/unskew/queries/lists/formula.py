"""Queries that the catalogue includes."""

from unskew.queries.estimate.constants import CountArguments, MeasureArguments, RefineArguments

QUERIES: tuple = (CountArguments, MeasureArguments, RefineArguments)
