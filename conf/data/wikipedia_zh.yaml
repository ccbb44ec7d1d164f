# Chinese Wikipedia, in simplified and traditional characters.
train: hf:wikimedia/wikipedia:20231101.zh
max_documents: 1_000_000
