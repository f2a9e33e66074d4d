"""Differential privacy: the clipped and noised step, its randomness, and its accounting."""
