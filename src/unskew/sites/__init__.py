"""Studies across real sites: the coordinator, the process at a site, and rehearsals."""
