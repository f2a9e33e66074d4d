"""The Python API. The commands call nothing else."""
