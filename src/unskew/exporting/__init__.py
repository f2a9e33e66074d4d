"""Trained models as files that other programs run, each with a model card."""
