"""Tokenising text once, on all cores, into the cache."""

import logging
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from pretrain.arrays import Ints, Span
from pretrain.corpus.cache import cached
from pretrain.corpus.chunks import Chunk, in_batches
from pretrain.corpus.encoder import added_special_tokens, serialised, text_encoder
from pretrain.corpus.lost_text import LossCounter, LostText
from pretrain.corpus.readers.formats import new_log
from pretrain.corpus.readers.log import ReadingLog
from pretrain.corpus.shards import Batches, State, write_shards
from pretrain.corpus.tables import Column, join_tables, write_table
from pretrain.corpus.text import Text
from pretrain.errors import require
from pretrain.files import digest, read_json, write_json

BATCH_CHARACTERS = 1_000_000

_Encoded = tuple[list[Chunk], NDArray[Any], list[int]]  # with their ids, and each one's count

logger = logging.getLogger(__name__)


class Tokens:
    """A tokenised text: every token end to end, and where each document begins."""

    selection = "all"  # of the documents

    def __init__(self, folder: Path, text: Text) -> None:
        self.key, self.text = folder.name, text
        self.ids = Column(folder / "tokens.arrow", "id")
        self._starts = Column(folder / "documents.arrow", "start")
        self.counts: Ints = np.load(folder / "counts.npy")
        self.document_count = len(self._starts)
        facts = read_json(folder / "facts.json")
        self.skipped: int = facts["records"] - self.document_count  # for having no text
        self.log = ReadingLog(**facts["log"])
        self.lost = LostText(**facts["lost"])
        self.source_starts: list[int] = facts["source_starts"]
        self.source_starts += [len(self.ids)] * (len(text.sources) - len(self.source_starts))

    def document(self, index: int) -> Span:
        last = index == len(self._starts) - 1
        return self._starts[index], len(self.ids) if last else self._starts[index + 1]

    def documents(self) -> Iterator[Span]:
        return pairwise(map(int, chain(*self._starts.batches, [len(self.ids)])))


def tokenise(text: Text, tokenizer: Any) -> Tokens:
    legacy, size = text.settings.legacy_reading, len(tokenizer)
    encoder, split = text_encoder(tokenizer, legacy=legacy), added_special_tokens(tokenizer)
    losses = LossCounter(encoder, tokenizer.unk_token_id, split if legacy else ())

    def build(folder: Path) -> None:
        logger.info("Tokenising %s", text.name)
        state: State = {"tokens": 0, "records": 0, "opening": False, "source_starts": []}
        state["lost"] = {}
        log = new_log(text.settings)  # whole after a resume too, which reads from the start
        batches = in_batches(text.chunks(log=log), BATCH_CHARACTERS)
        shards = write_shards(folder, batches, state, partial(_write_shard, encoder, losses, size))
        require(
            state["tokens"], f"{text.name} holds no text, only characters that are not printed."
        )
        join_tables(folder / "tokens.arrow", shards, "id", _id_type(size))
        join_tables(folder / "documents.arrow", shards, "start", "int64")
        np.save(folder / "counts.npy", sum(np.load(shard / "counts.npy") for shard in shards))
        write_json(folder / "facts.json", state | {"log": asdict(log)})

    return Tokens(cached("tokens", [text.cache_key, digest(serialised(encoder))], build), text)


def _id_type(vocab_size: int) -> str:
    return "uint16" if vocab_size <= 1 << 16 else "uint32"


def _write_shard(
    encoder: Tokenizer,
    losses: LossCounter,
    vocab_size: int,
    folder: Path,
    batches: Batches,
    state: State,
) -> None:
    counts, lost = np.zeros(vocab_size, dtype=np.int64), LostText(**state["lost"])
    with (
        write_table(folder / "tokens.arrow", id=_id_type(vocab_size)) as tokens,
        write_table(folder / "documents.arrow", start="int64") as documents,
    ):
        for batch, ids, lengths in _encoded(batches, encoder):
            starts = []
            for chunk, length in zip(batch, lengths, strict=True):
                while len(state["source_starts"]) <= chunk.source:
                    state["source_starts"].append(state["tokens"])
                # A document begins at its first token, so one without any is left out.
                state["records"] += chunk.starts_document
                state["opening"] |= chunk.starts_document
                if state["opening"] and length:
                    starts.append(state["tokens"])
                    state["opening"] = False
                state["tokens"] += length
            counts += np.bincount(ids, minlength=vocab_size)
            tokens.append(id=ids)
            documents.append(start=starts)
            losses.add(lost, [chunk.text for chunk in batch], ids, lengths)
    state["lost"] = asdict(lost)
    np.save(folder / "counts.npy", counts)


def _encoded(batches: Iterable[list[Chunk]], encoder: Tokenizer) -> Iterator[_Encoded]:
    """Two batches at a time, so that the cores stay busy while Python reads and writes."""

    def encode(batch: list[Chunk]) -> _Encoded:
        texts = [chunk.text for chunk in batch]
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
