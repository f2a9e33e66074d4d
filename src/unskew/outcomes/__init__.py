"""What is predicted, with its loss and its metrics."""
