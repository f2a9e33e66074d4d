"""Training long enough: choosing a run's rounds and rate, and telling when they fell short."""
