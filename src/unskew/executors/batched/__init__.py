"""The default executor: every core, stacked clients and faster kernels."""
