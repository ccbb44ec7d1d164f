"""Training, loading, saving and extending a tokenizer, and counting the text that it loses."""
