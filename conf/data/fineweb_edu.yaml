# FineWeb-Edu's sample of 10 billion tokens of English web pages.
train: hf:HuggingFaceFW/fineweb-edu:sample-10BT
max_documents: 1_000_000
