"""The kinds of model: how each predicts and is saved."""
