"""Real sites: the coordinator, the process at a site, and what passes between them."""
