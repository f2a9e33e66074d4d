"""A run's protections: what they cover, what they spend, and its privacy statement."""
