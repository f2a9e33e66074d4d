"""How the parts of a composed method work together."""
