"""`predict`: a classifier's predictions for each record of a file."""
