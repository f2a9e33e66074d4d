"""The coordinator's side of a study by files, which it takes up anew with each command."""
