"""The default engine: every core, stacked clients and faster kernels."""
