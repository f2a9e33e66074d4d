"""Noisy statistics of a table's columns, paid for once and then given to runs as `--schema`."""
