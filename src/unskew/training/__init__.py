"""One client's mathematics: batches, rules, optimisers and scores."""
