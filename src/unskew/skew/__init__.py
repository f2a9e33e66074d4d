"""Measures of how sites differ, shared by the diagnosis and the personalised methods."""
