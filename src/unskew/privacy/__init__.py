"""What may leave a site, and the mechanisms that protect it."""
