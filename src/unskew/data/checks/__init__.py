"""What looks wrong with a data set, or with new rows."""
