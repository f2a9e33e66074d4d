"""The readable copy of an answer, which a site reads before it sends a file."""
