"""Reading text and records from files of each format."""
