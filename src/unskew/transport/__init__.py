"""Carrying queries to the sites and their answers back. Nothing here decides what may leave."""
