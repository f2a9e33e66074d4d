"""Queries that the catalogue includes."""

from unskew.queries.estimate.newton import Derivatives, FirstGuess

QUERIES: tuple = (FirstGuess, Derivatives)
