"""Tokenising text once, on all cores, into the cache."""

import logging
import time
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from pretrain.data.cache import cached
from pretrain.data.passages import Passage, in_batches
from pretrain.data.tables import Column, write_table
from pretrain.data.text import Text
from pretrain.errors import require
from pretrain.files import digest
from pretrain.masking.documents import Ints
from pretrain.words.encoded import Span
from pretrain.words.spelling import text_encoder

_BATCH_CHARACTERS = 1_000_000
_REPORT_SECONDS = 10

_Encoded = tuple[list[Passage], NDArray[Any], list[int]]  # with their ids, and each one's count

logger = logging.getLogger(__name__)


class Tokens:
    """A tokenised text: every token end to end, and where each document begins."""

    def __init__(self, folder: Path, text: Text) -> None:
        self.key, self.text = folder.name, text
        self.ids = Column(folder / "tokens.arrow", "id")
        self._bounds = Column(folder / "documents.arrow", "start")  # closed by the token count
        self.counts: Ints = np.load(folder / "counts.npy")
        self.document_count = len(self._bounds) - 1

    def document(self, index: int) -> Span:
        start, stop = self._bounds.read(index, index + 2).tolist()
        return start, stop

    def documents(self) -> Iterator[Span]:
        return pairwise(map(int, chain.from_iterable(self._bounds.batches)))


def tokenise(text: Text, tokenizer: Any) -> Tokens:
    encoder = text_encoder(tokenizer)

    def build(folder: Path) -> None:
        logger.info("Tokenising %s", text.name)
        counts = _write_tokens(folder, text.passages(), encoder, len(tokenizer))
        require(counts.any(), f"{text.name} holds no text, only characters that are not printed.")
        np.save(folder / "counts.npy", counts)

    return Tokens(cached("tokens", [text.cache_key, digest(encoder.to_str())], build), text)


def _write_tokens(
    folder: Path, passages: Iterable[Passage], encoder: Tokenizer, vocab_size: int
) -> Ints:
    counts = np.zeros(vocab_size, dtype=np.int64)
    id_type = "uint16" if vocab_size <= 1 << 16 else "uint32"
    reported = time.monotonic()
    with (
        write_table(folder / "tokens.arrow", id=id_type) as tokens,
        write_table(folder / "documents.arrow", start="int64") as documents,
    ):
        opening = False  # a document begins at its first token, so one without any is left out
        for batch, ids, lengths in _encoded(in_batches(passages, _BATCH_CHARACTERS), encoder):
            starts, start = [], tokens.length
            for passage, length in zip(batch, lengths, strict=True):
                opening = opening or passage.starts_document
                if opening and length:
                    starts.append(start)
                    opening = False
                start += length
            counts += np.bincount(ids, minlength=vocab_size)
            tokens.append(id=ids)
            documents.append(start=starts)
            if time.monotonic() - reported > _REPORT_SECONDS:
                logger.info("  %s tokens so far", f"{tokens.length:,}")
                reported = time.monotonic()
        documents.append(start=[tokens.length])
    return counts


def _encoded(batches: Iterable[list[Passage]], encoder: Tokenizer) -> Iterator[_Encoded]:
    """Two batches at a time, so that the cores stay busy while Python reads and writes."""

    def encode(batch: list[Passage]) -> _Encoded:
        texts = [passage.text for passage in batch]
        encodings = encoder.encode_batch_fast(texts, add_special_tokens=False)
        ids = array("I")
        for encoding in encodings:
            ids.fromlist(encoding.ids)
        return batch, np.asarray(ids), list(map(len, encodings))

    with ThreadPoolExecutor(2) as pool:
        waiting: deque[Future[_Encoded]] = deque()
        for batch in batches:
            waiting.append(pool.submit(encode, batch))
            if len(waiting) > 2:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
