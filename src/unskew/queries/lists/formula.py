"""Queries that the catalogue includes."""

QUERIES: tuple = ()
