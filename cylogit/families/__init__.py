"""The families of logistic regression."""
