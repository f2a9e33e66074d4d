"""Secure aggregation at real sites: the masks, the messages, and statistics in a form that adds."""
