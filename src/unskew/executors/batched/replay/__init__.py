"""A small model's step, recorded once as PyTorch runs it and then replayed in C."""
