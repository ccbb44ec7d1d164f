"""The cache on disk: its entries, their locks and cleaning, and the workers that fill it."""
