"""Tokenising a text once, part by part, into the cache."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Encoding

from pretrain.arrays import Ints
from pretrain.cache.entries import cached
from pretrain.cache.tables import Column, write_table
from pretrain.corpus.documents import AllDocuments, DocumentList, new_hash
from pretrain.corpus.parts import Part, parts_of
from pretrain.corpus.passes import Add, Output, Reading
from pretrain.corpus.text import Text
from pretrain.errors import require
from pretrain.files import digest, read_json, write_json
from pretrain.readers.chunks import Chunk
from pretrain.readers.formats import new_log
from pretrain.readers.log import ReadingLog
from pretrain.tokenization.backend import serialised, text_tokenizer
from pretrain.tokenization.lost_text import LostText, LostTextCounter


class Tokens:
    """A tokenised text: the tokens of its parts end to end, and where each document ends."""

    selection = "all"  # of the documents

    def __init__(
        self, folder: Path, text: Text, reading: Reading, folders: list[Path], id_type: str
    ) -> None:
        self.key, self.text, self.reading = folder.name, text, reading
        facts = read_json(folder / "facts.json")
        self.ids = Column(folders, "ids", id_type, facts["tokens"])
        self.documents: DocumentList = AllDocuments(
            Column(folders, "stops", "int64", facts["documents"], facts["tokens"]),
            Column(folders, "hashes", "uint64", facts["documents"]),
        )
        self.counts: Ints = np.load(folder / "counts.npy")
        self.skipped: int = facts["records"] - len(self.documents)  # for having no text
        self.log = ReadingLog(**facts["log"])
        self.lost = LostText(**facts["lost"])
        firsts = np.searchsorted([part.number for part in reading.parts], range(len(text.sources)))
        self.source_starts = [self.ids.starts[first] for first in firsts]

    @property
    def document_count(self) -> int:
        return len(self.documents)


def tokenise(text: Text, tokenizer: Any, along: Sequence[Output] = ()) -> Tokens:
    """Tokenise a text into the cache, and write the outputs in `along` in the same pass."""
    size, backend_tokenizer = len(tokenizer), text_tokenizer(tokenizer)
    lost_text_counter = LostTextCounter(backend_tokenizer, tokenizer.unk_token_id)
    reading = Reading(parts_of(text), backend_tokenizer, digest(serialised(backend_tokenizer)))
    id_type = "uint16" if size <= 1 << 16 else "uint32"
    writer = partial(_token_writer, reading.parts, lost_text_counter, size, id_type)
    tokens = Output("tokens", "Tokenising", None, lambda: writer, needs_offsets=False)
    reading.write(text, [tokens, *along])
    folders = reading.folders(tokens)
    build = partial(_join, text, reading.parts, folders, size)
    joined = cached("texts", [each.name for each in folders], build, text.location)
    return Tokens(joined, text, reading, folders, id_type)


@contextmanager
def _token_writer(
    parts: list[Part],
    lost_text_counter: LostTextCounter,
    vocab_size: int,
    id_type: str,
    folder: Path,
    number: int,
    log: ReadingLog,
) -> Iterator[Add]:
    counts, lost, part = np.zeros(vocab_size, np.int64), LostText(), parts[number]
    records, hashed, reached = 0, new_hash(), 0  # the latest document's hash, and its start

    def add(chunks: list[Chunk], encodings: list[Encoding]) -> None:
        nonlocal records, hashed, reached, counts
        gathered, stops, hashes = array("I"), [], []
        lengths = list(map(len, encodings))
        for encoding in encodings:
            gathered.fromlist(encoding.ids)
        ids, offset, place = np.asarray(gathered, id_type), tokens.length, 0
        view = ids.data
        for chunk, length in zip(chunks, lengths, strict=True):
            if chunk.starts_document:
                records += 1
                if offset + place > reached:  # a document without tokens is left out
                    stops.append(reached := offset + place)
                    hashes.append(hashed.digest())
                    hashed = new_hash()
            hashed.update(view[place : place + length])
            place += length
        counts += np.bincount(ids, minlength=vocab_size)
        tokens.append(ids=ids)
        documents.append(stops=stops, hashes=np.frombuffer(b"".join(hashes), "<u8"))
        lost_text_counter.add(
            lost, [chunk.text for chunk in chunks], ids, lengths, part.opens_a_file
        )

    with (
        write_table(folder, ids=id_type) as tokens,
        write_table(folder, stops="int64", hashes="uint64") as documents,
    ):
        yield add
        if tokens.length > reached:
            documents.append(stops=[tokens.length], hashes=np.frombuffer(hashed.digest(), "<u8"))
    seen = np.flatnonzero(counts)
    found = counts[seen].astype(np.min_scalar_type(counts.max()))
    np.savez(folder / "counts.npz", seen.astype(id_type), found)
    sizes = {"tokens": tokens.length, "documents": documents.length, "records": records}
    write_json(folder / "facts.json", sizes | {"log": asdict(log), "lost": asdict(lost)})


def _join(text: Text, parts: list[Part], folders: list[Path], vocab_size: int, into: Path) -> None:
    counts, log, lost = np.zeros(vocab_size, np.int64), new_log(text.settings), LostText()
    tokens, documents, records = [0], [0], 0
    for part, folder in zip(parts, folders, strict=True):
        facts = read_json(folder / "facts.json")
        with np.load(folder / "counts.npz") as arrays:
            seen, found = arrays.values()
        counts[seen] += found.astype(np.int64)
        tokens.append(tokens[-1] + facts["tokens"])
        documents.append(documents[-1] + facts["documents"])
        records += facts["records"]
        log.include(ReadingLog(**facts["log"]), part.renumbered)
        lost.include(LostText(**facts["lost"]))
    require(tokens[-1], f"{text.name} holds no text, only characters that are not printed.")
    np.save(into / "counts.npy", counts)
    sizes = {"tokens": tokens, "documents": documents, "records": records}
    write_json(into / "facts.json", sizes | {"log": asdict(log), "lost": asdict(lost)})
