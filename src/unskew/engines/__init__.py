"""Engines deliver a method's asks, keep site state and count the cost."""
