"""What the user sees of `describe` and `estimate`: tables, figures, files and the page."""
