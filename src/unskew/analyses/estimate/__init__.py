"""The coordinator's half of `estimate`: regression for inference."""
