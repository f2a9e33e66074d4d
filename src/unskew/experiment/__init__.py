"""Options, the run loop, checkpoints and comparisons."""
