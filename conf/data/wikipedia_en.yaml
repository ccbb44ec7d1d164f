# English Wikipedia. data.max_documents=null takes all of it.
train: hf:wikimedia/wikipedia:20231101.en
max_documents: 1_000_000
