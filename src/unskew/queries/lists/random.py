"""Queries that the catalogue includes."""

from unskew.queries.estimate.by_site import FitAlone
from unskew.queries.estimate.random import RandomIntercept

QUERIES: tuple = (RandomIntercept, FitAlone)
