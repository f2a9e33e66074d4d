"""The Python API, and the work behind each command."""
