"""Stratify (Wong, Lim and Chan, 2026): centralised training on rows that stay where they are."""
