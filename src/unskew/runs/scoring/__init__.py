"""What a run decides from its scores, besides the scores themselves."""
