"""From text files to batches: reading, tokenising, caching, packing and streaming."""
