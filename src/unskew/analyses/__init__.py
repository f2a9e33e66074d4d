"""Studies that train no model: the diagnosis, and noisy statistics."""
