"""Dividing rows among sites, and holding some out."""
