"""Finding the words, phrases, entities and similar words of a text. Nothing here needs torch."""
