"""A compiled kernel for narrow convolutions. Without a C compiler PyTorch's own are used."""
