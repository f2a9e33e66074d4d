"""Linear, logistic, multinomial and Cox models, fitted by Newton's method on the sites' sums."""
