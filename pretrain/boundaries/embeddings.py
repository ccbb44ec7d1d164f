"""Word vectors from the input embeddings of a Hugging Face model."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from transformers import AutoModel

from pretrain.boundaries.similarity import Vectors
from pretrain.model.hf_io import load_as
from pretrain.tokenization.backend import text_tokenizer
from pretrain.tokenization.saved import config_and_tokenizer


def word_vectors(name: str, words: Sequence[str], tokens: Sequence[str] = ()) -> Vectors:
    """Return each word's centred mean of its pieces' embeddings, or zero if it is unknown.

    `tokens` are the words as a vocabulary writes them. One that the model has is taken whole.
    """
    _, tokenizer = config_and_tokenizer(name)
    table = load_as(AutoModel, "a model", name)[0].get_input_embeddings().weight.detach().numpy()
    vectors = np.zeros((len(words), table.shape[1]), dtype=np.float32)
    known = np.zeros(len(words), dtype=bool)
    backend_tokenizer = text_tokenizer(tokenizer)
    encodings = backend_tokenizer.encode_batch_fast(words, add_special_tokens=False)
    vocabulary = tokenizer.get_vocab()
    for index, (word, token) in enumerate(zip_longest(encodings, tokens)):
        ids = [vocabulary[token]] if token in vocabulary else word.ids
        if ids and tokenizer.unk_token_id not in ids:
            vectors[index], known[index] = table[ids].mean(axis=0), True
    if known.any():
        vectors[known] -= vectors[known].mean(axis=0)
    return vectors
