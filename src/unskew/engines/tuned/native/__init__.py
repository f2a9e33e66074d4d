"""Compiled kernels for convolutions with pooling. Without a C compiler PyTorch's own are used."""
