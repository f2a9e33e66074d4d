"""Opening a trained model, and scoring it on new rows."""
