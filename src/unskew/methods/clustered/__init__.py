"""Methods that keep a model for each cluster of sites."""
