import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from pretrain.config.train import ModelSettings
from pretrain.data.rows import laid_out
from pretrain.masking.documents import Documents, Vocabulary
from pretrain.masking.masker import DocumentMasker
from pretrain.masking.strategy import Strategy
from pretrain.objectives.mlm import PLAIN_MLM
from pretrain.training.build import new_model
from tests.support import word_tokenizer

TOKENIZER = word_tokenizer(f"w{index}" for index in range(195))
LOG_PRIOR = np.log(np.arange(1, 201) / np.arange(1, 201).sum())

as_batch = PLAIN_MLM.collate


def stock_model(length=32, seed=0, **settings):
    shape = ModelSettings(**{"layers": 2, "width": 32, "heads": 2} | settings)
    return new_model(shape, TOKENIZER, length, LOG_PRIOR, seed)


def batch_of(rows, length=32):
    return as_batch(rows_of(rows, length))


def without_targets(rows):
    return rows | {"labels": np.full_like(rows["labels"], -100)}


def rows_of(rows, length=32):
    """`rows` lists the lengths of each row's documents."""
    lengths = np.concatenate(rows)
    tokens = np.random.default_rng(0).integers(5, 200, lengths.sum())
    documents = Documents(tokens, lengths, np.arange(len(lengths), dtype=np.uint64))
    masker = DocumentMasker(Strategy(rate=0.3), Vocabulary.from_tokenizer(TOKENIZER))
    per_row = np.array([len(row) for row in rows])
    return laid_out(documents, masker(documents), per_row, length, masker.vocabulary)


def unpacked(rows, pad_id=0):
    """The same documents as plain transformers takes them: one a row, padded."""
    ids, labels = [], []
    for row, documents in enumerate(rows["document_ids"]):
        for document in range(documents.max() + 1):
            ids.append(torch.from_numpy(rows["input_ids"][row, documents == document]))
            labels.append(torch.from_numpy(rows["labels"][row, documents == document]))
    input_ids = pad_sequence(ids, batch_first=True, padding_value=pad_id)
    return {
        "input_ids": input_ids,
        "attention_mask": input_ids != pad_id,
        "labels": pad_sequence(labels, batch_first=True, padding_value=-100),
    }
