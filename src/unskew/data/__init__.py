"""Data sets, and their division among sites."""
