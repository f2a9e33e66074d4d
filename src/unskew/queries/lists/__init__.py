"""Lists of queries."""
