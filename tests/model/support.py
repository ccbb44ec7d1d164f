import numpy as np

from pretrain.data.stream import as_batch
from pretrain.masking.documents import Documents
from pretrain.masking.masker import DocumentMasker
from pretrain.masking.strategy import Strategy
from pretrain.masking.vocabulary import Vocabulary
from pretrain.model.build import build_model
from pretrain.objectives.mlm import mlm_rows
from pretrain.settings import ModelSettings
from tests.support import word_tokenizer

TOKENIZER = word_tokenizer(f"w{index}" for index in range(195))
LOG_PRIOR = np.log(np.arange(1, 201) / np.arange(1, 201).sum())


def stock_model(length=32, seed=0, **settings):
    shape = ModelSettings(**{"layers": 2, "width": 32, "heads": 2} | settings)
    return build_model(shape, TOKENIZER, length, LOG_PRIOR, seed)


def batch_of(rows, length=32):
    """`rows` lists the lengths of each row's documents."""
    lengths = np.concatenate(rows)
    tokens = np.random.default_rng(0).integers(5, 200, lengths.sum())
    documents = Documents(tokens, lengths, np.arange(len(lengths), dtype=np.uint64))
    masker = DocumentMasker(Strategy(rate=0.3), Vocabulary.from_tokenizer(TOKENIZER))
    per_row = np.array([len(row) for row in rows])
    return as_batch(mlm_rows(documents, masker(documents), per_row, length, masker.vocabulary))
