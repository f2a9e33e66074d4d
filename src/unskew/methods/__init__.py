"""The federated methods, one to a file."""
