from dataclasses import replace

import numpy as np

from pretrain.masking.documents import INSIDE, JOINED, Documents, Vocabulary
from pretrain.masking.masker import DocumentMasker
from pretrain.masking.replacements import Replacements, Thesaurus, Words
from pretrain.seeding import derive, key

MASK = 4
VOCABULARY = Vocabulary(
    mask_id=MASK, pad_id=0, cls_id=2, sep_id=3, ordinary_ids=np.arange(5, 30_000)
)


# Ids 5 and 6 are each other's synonyms, as are 7 and 8, and so on up to 15,004.
REPLACEMENTS = Replacements(
    token_counts=np.ones(30_000, dtype=np.int64),
    words=Words.of([[token] * size for token in range(20_000, 30_000) for size in (1, 2)]),
    thesaurus=Thesaurus.from_groups([[token], [token + 1]] for token in range(5, 15_005, 2)),
)


def documents_of(lengths, seed=0, word_sizes=(1,), span_words=(1,)):
    """Random tokens in words of the given sizes. A span of one word is a word outside any span."""
    rng = np.random.default_rng(seed)
    lengths = np.asarray(lengths, dtype=np.int64)
    count = lengths.sum()

    def numbered(sizes):
        drawn = rng.choice(sizes, count)
        return np.repeat(np.arange(count), drawn)[:count], np.repeat(drawn, drawn)[:count]

    def tags(units, inside):
        return ((np.diff(units, prepend=-1) == 0) * JOINED | INSIDE).astype(np.uint8) * inside

    words, _ = numbered(word_sizes)
    layers = {"word": tags(words, True)}
    for kind in ("phrase", "entity", "collocation"):
        spans, sizes = numbered(span_words)
        layers[kind] = tags(spans[words], sizes[words] > 1)
    tokens = rng.choice(VOCABULARY.ordinary_ids, count)
    return Documents(tokens, lengths, derive(key(seed), np.arange(len(lengths))), layers)


def masked(strategy, documents, progress=0.0, **replacements):
    masker = DocumentMasker(strategy, VOCABULARY, replace(REPLACEMENTS, **replacements))
    return masker(documents, progress)


def mask_many(strategy, length, count, **sizes):
    """Original ids, shown ids and targets, each as [count, length]."""
    documents = documents_of([length] * count, **sizes)
    shown, labels, _ = masked(strategy, documents)
    return (array.reshape(count, length) for array in (documents.tokens, shown, labels != -100))


def partly_masked(values, unit_starts):
    """For each token, whether it differs from the one before it in the same unit."""
    return (values != np.roll(values, 1)) & ~unit_starts


def word_runs(targets, word_starts, length):
    """The lengths of the runs of targets in rows of `length`, in words."""
    rows = np.flatnonzero(word_starts) // length
    return run_lengths(np.insert(targets[word_starts], np.flatnonzero(np.diff(rows)) + 1, 0)[None])


def run_lengths(targets):
    edges = np.diff(np.pad(targets, ((0, 0), (1, 1))).astype(int), axis=1)
    return np.flatnonzero(edges == -1) - np.flatnonzero(edges == 1)


def shares(values, size):
    """The share of the values that are 1, 2, ... size."""
    return np.bincount(values, minlength=size + 1)[1:] / len(values)


def treatments(original, shown, targets):
    """The shares of targets that are masked, replaced and kept."""
    masked, kept = (shown == MASK)[targets], (shown == original)[targets]
    return [masked.mean(), (~masked & ~kept).mean(), kept.mean()]
