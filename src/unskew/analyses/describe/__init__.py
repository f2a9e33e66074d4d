"""The coordinator's half of `describe`: Table 1 and survival curves."""
