import numpy as np

from pretrain.masking.documents import Documents
from pretrain.masking.masker import DocumentMasker
from pretrain.masking.vocabulary import Vocabulary
from pretrain.seeding import derive, key

MASK = 4
VOCABULARY = Vocabulary(
    mask_id=MASK, pad_id=0, cls_id=2, sep_id=3, ordinary_ids=np.arange(5, 30_000)
)


def documents_of(lengths, seed=0):
    lengths = np.asarray(lengths, dtype=np.int64)
    tokens = np.random.default_rng(seed).choice(VOCABULARY.ordinary_ids, lengths.sum())
    return Documents(tokens, lengths, derive(key(seed), np.arange(len(lengths))))


def mask_many(strategy, length, count):
    """Original ids, shown ids and targets, each as [count, length]."""
    documents = documents_of([length] * count)
    shown, labels = DocumentMasker(strategy, VOCABULARY)(documents)
    return (array.reshape(count, length) for array in (documents.tokens, shown, labels != -100))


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
