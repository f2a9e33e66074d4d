"""Gradient-boosted trees, grown from the sites' summed histograms."""
