"""Configs, the run loop, checkpoints and comparisons."""
