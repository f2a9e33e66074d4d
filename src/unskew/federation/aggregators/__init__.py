"""How the sites' replies become a sum or a mean."""
