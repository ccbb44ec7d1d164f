from functools import lru_cache

import numpy as np

from pretrain.boundaries.collocations import LIST_SHARES, score, words_of
from pretrain.boundaries.counting import Counts, TokenBlock
from pretrain.boundaries.segmentation import Segmenter
from pretrain.masking.documents import INSIDE, JOINED
from pretrain.tokenization.decoder import TokenDecoder
from pretrain.tokenization.encoded import Encoded
from tests.support import family_tokenizer

spelling_of = lru_cache(maxsize=3)(TokenDecoder)  # that of a large vocabulary takes seconds


def encode(*texts, tokenizer=None, dictionary=()):
    token_decoder = spelling_of(tokenizer or family_tokenizer("wordpiece"))
    encoded = Encoded.from_texts(texts, token_decoder.backend_tokenizer)
    return encoded, Segmenter(token_decoder, dictionary)(encoded)


def units(encoded, tags, only_inside=False):
    """The text of each unit."""
    starts = np.flatnonzero(tags & JOINED == 0)
    return [
        encoded.text[encoded.starts[first] : encoded.stops[end - 1]].strip()
        for first, end in zip(starts, [*starts[1:], len(tags)], strict=True)
        if tags[first] & INSIDE or not only_inside
    ]


def found(finder, *texts, tokenizer=None):
    encoded, words = encode(*texts, tokenizer=tokenizer)
    return units(encoded, finder(encoded, words), only_inside=True)


def reader(*texts, tokenizer=None):
    encoded, words = encode(*texts, tokenizer=tokenizer)
    return lambda: iter([TokenBlock(encoded.ids, words)])


def scored_exactly(read, at_least):
    """Count every n-gram in memory, and score the frequent ones."""
    counted = {}
    for length in (1, *LIST_SHARES):
        seen = np.concatenate([block.ngrams(length)[1] for block in read()])
        hashes, counts = np.unique(seen, return_counts=True)
        counted[length] = Counts(hashes[counts >= at_least], counts[counts >= at_least])
    total = sum(int(block.is_word.sum()) for block in read())
    return {n: score(words_of(read, n, counted[n].hashes), counted, total) for n in LIST_SHARES}
