"""The encoder, its initial values and its loss, on stock Hugging Face parameters."""
