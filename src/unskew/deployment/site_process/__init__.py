"""The process at a real site."""
