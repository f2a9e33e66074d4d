"""Kernels in C, compiled on first use. Without a compiler PyTorch's own operations run."""
