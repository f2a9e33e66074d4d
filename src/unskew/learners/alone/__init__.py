"""The models that a site fits by itself with scikit-learn, kept as plain data."""
