"""From text files to the token cache."""
