"""Whether a table's columns fit what a study and its codebook expect of them."""
