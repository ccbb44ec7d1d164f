# BERT: a fixed count of tokens, and 10 masks of each row that the epochs cycle through.
rate: 0.15
copies: 10
