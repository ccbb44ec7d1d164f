"""Word, phrase and entity boundaries and similar words, and where they come from."""
