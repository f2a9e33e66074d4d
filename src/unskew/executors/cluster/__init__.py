"""Spreading work over a Dask cluster. Its traffic is pickled, so the cluster must be trusted."""
