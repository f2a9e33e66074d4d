"""Formulas and conditions: parsing text that may come from another party, and evaluating it."""
