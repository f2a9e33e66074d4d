"""Training on CUDA: a step is captured once as a graph, and then launched in one call."""
