"""How fits run: one at a time, batched on all cores, or on a cluster."""
