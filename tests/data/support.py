from functools import partial

import numpy as np

from pretrain.config.data import DataSettings, TokenizerSettings
from pretrain.corpus.splits import prepare_corpus
from pretrain.corpus.text import Text
from pretrain.data.packing import PackedRows
from pretrain.tokenization.training import trained_tokenizer
from tests.support import word_tokenizer

NUMBERED = word_tokenizer(f"w{index}" for index in range(3000))


def numbered_text(lengths, first=0):
    """Documents in which no word occurs twice."""
    words = (f"w{index}" for index in range(first, 3000))
    return "\n\n".join(" ".join(next(words) for _ in range(length)) for length in lengths) + "\n"


def corpus_of(folder, text, tokenizer=NUMBERED, hold_out=False, **settings):
    path = folder / "corpus.txt"
    path.write_text(text, encoding="utf-8")
    validation = None if hold_out else str(path)
    data = DataSettings(train=str(path), validation=validation, **settings)
    return prepare_corpus(
        data, tokenizer, partial(trained_tokenizer, settings=TokenizerSettings(vocab_size=200))
    )


def documents_in(path, **settings):
    """One that was skipped is empty."""
    documents = []
    for chunk in Text.find("data.train", str(path), DataSettings(**settings)).chunks():
        documents += [""] * chunk.starts_document
        documents[-1] += chunk.text
    return documents


def pieces(split):
    """The token ids of each piece of each row."""
    rows = np.arange(len(PackedRows(split)))
    documents = PackedRows(split).read(rows, rows.astype(np.uint64)).documents
    return [part.tolist() for part in np.split(documents.tokens, np.cumsum(documents.lengths)[:-1])]


def token_ids(split):
    return [token for piece in pieces(split) for token in piece]


def saved(folder, name, content):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
