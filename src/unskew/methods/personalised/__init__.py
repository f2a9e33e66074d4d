"""The six approaches of DH-Benchmark (Li et al., 2024, arXiv:2410.07286)."""
