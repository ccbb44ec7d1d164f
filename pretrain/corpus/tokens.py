"""Tokenising a text once, part by part, into the cache."""

from array import array
from bisect import bisect_right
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
from pretrain.corpus.documents import BLOCK, AllDocuments, DocumentHash, DocumentList
from pretrain.corpus.parts import Part, parts_of
from pretrain.corpus.passes import Add, Output, Reading
from pretrain.corpus.text import Text
from pretrain.errors import require
from pretrain.files import digest, read_json, write_json
from pretrain.masking.documents import pair_separators_of
from pretrain.readers.chunks import Chunk
from pretrain.readers.formats import new_log
from pretrain.readers.log import ReadingLog
from pretrain.tokenization.backend import serialised, text_tokenizer
from pretrain.tokenization.lost_text import LostText, LostTextCounter

_NEAR_TOKENS = 1 << 22


class Tokens:
    """A tokenised text: the tokens of its parts end to end, and where each document ends."""

    selection = "all"  # of the documents

    def __init__(
        self, folder: Path, text: Text, reading: Reading, folders: list[Path], tokenizer: Any
    ) -> None:
        self.key, self.text, self.reading = folder.name, text, reading
        self.pair_separators = pair_separators_of(tokenizer)
        facts = read_json(folder / "facts.json")
        self.ids = Column(folders, "ids", _id_type(tokenizer), facts["tokens"])
        self.documents: DocumentList = AllDocuments(
            Column(folders, "stops", "int64", facts["documents"], facts["tokens"]),
            Column(folders, "hashes", "uint64", facts["documents"]),
        )
        # Where the second text of each pair starts among the tokens.
        self._seconds = Column(folders, "seconds", "int64", facts["pairs"], facts["tokens"])
        self.has_pairs = len(self._seconds) > 0
        self.counts: Ints = np.load(folder / "counts.npy")
        self.skipped: int = facts["records"] - len(self.documents)  # for having no text
        self.log = ReadingLog(**facts["log"])
        self.lost = LostText(**facts["lost"])
        firsts = np.searchsorted([part.number for part in reading.parts], range(len(text.sources)))
        self.source_starts = [self.ids.starts[first] for first in firsts]

    @property
    def document_count(self) -> int:
        return len(self.documents)

    def second_starts(self, starts: Ints, stops: Ints) -> Ints:
        """Return where each document's second text starts, or its stop if it has only one."""
        if not self.has_pairs:
            return stops
        # The documents come in order, and may lie far apart, so each near group is read alone.
        groups = np.split(starts, np.flatnonzero(np.diff(starts // _NEAR_TOKENS)) + 1)
        found = []
        for group in groups:
            low, high = (bisect_right(self._seconds, group[end]) for end in (0, -1))
            seconds = np.append(self._seconds.load(low, high + 1), len(self.ids))
            found.append(seconds[seconds.searchsorted(group, "right")])
        cuts: Ints = np.minimum(np.concatenate(found), stops)
        return cuts

    def hash_of(self, start: int, stop: int) -> int:
        """Hash a span of the tokens as a document."""
        hashed, cut = (
            DocumentHash(),
            int(self.second_starts(np.array([start]), np.array([stop]))[0]),
        )
        for first, end in ((start, cut), (cut, stop)):
            if start < first < end:
                hashed.start_second_text()
            for place in range(first, end, BLOCK):
                hashed.add(self.ids.load(place, min(place + BLOCK, end)).data)
        return hashed.value


def tokenise(text: Text, tokenizer: Any, along: Sequence[Output] = ()) -> Tokens:
    """Tokenise a text into the cache, and write the outputs in `along` in the same pass."""
    size, backend_tokenizer = len(tokenizer), text_tokenizer(tokenizer)
    lost_text_counter = LostTextCounter(backend_tokenizer, tokenizer.unk_token_id)
    reading = Reading(parts_of(text), backend_tokenizer, digest(serialised(backend_tokenizer)))
    writer = partial(_token_writer, reading.parts, lost_text_counter, size, _id_type(tokenizer))
    tokens = Output("tokens", "Tokenising", None, lambda: writer, needs_offsets=False)
    reading.write(text, [tokens, *along])
    folders = reading.folders(tokens)
    build = partial(_join, text, reading.parts, folders, size)
    joined = cached("texts", [each.name for each in folders], build, text.location)
    return Tokens(joined, text, reading, folders, tokenizer)


def _id_type(tokenizer: Any) -> str:
    return "uint16" if len(tokenizer) <= 1 << 16 else "uint32"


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
    records, hashed, reached = 0, DocumentHash(), 0  # the latest document's hash, and its start

    def add(chunks: list[Chunk], encodings: list[Encoding]) -> None:
        nonlocal records, hashed, reached, counts
        gathered, stops, hashes, seconds = array("I"), [], [], []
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
                    hashes.append(hashed.value)
                    hashed = DocumentHash()
            elif chunk.starts_second and length and offset + place > reached:
                seconds.append(offset + place)
                hashed.start_second_text()
            hashed.add(view[place : place + length])
            place += length
        counts += np.bincount(ids, minlength=vocab_size)
        tokens.append(ids=ids)
        documents.append(stops=stops, hashes=hashes)
        pairs.append(seconds=seconds)
        lost_text_counter.add(
            lost, [chunk.text for chunk in chunks], ids, lengths, part.opens_a_file
        )

    with (
        write_table(folder, ids=id_type) as tokens,
        write_table(folder, stops="int64", hashes="uint64") as documents,
        write_table(folder, seconds="int64") as pairs,
    ):
        yield add
        if tokens.length > reached:
            documents.append(stops=[tokens.length], hashes=[hashed.value])
    seen = np.flatnonzero(counts)
    found = counts[seen].astype(np.min_scalar_type(counts.max()))
    np.savez(folder / "counts.npz", seen.astype(id_type), found)
    sizes = {"tokens": tokens.length, "documents": documents.length, "pairs": pairs.length}
    write_json(
        folder / "facts.json",
        sizes | {"records": records, "log": asdict(log), "lost": asdict(lost)},
    )


def _join(text: Text, parts: list[Part], folders: list[Path], vocab_size: int, into: Path) -> None:
    counts, log, lost = np.zeros(vocab_size, np.int64), new_log(text.settings), LostText()
    starts, records = {name: [0] for name in ("tokens", "documents", "pairs")}, 0  # of each part
    for part, folder in zip(parts, folders, strict=True):
        facts = read_json(folder / "facts.json")
        with np.load(folder / "counts.npz") as arrays:
            seen, found = arrays.values()
        counts[seen] += found.astype(np.int64)
        for name, reached in starts.items():
            reached.append(reached[-1] + facts[name])
        records += facts["records"]
        log.include(ReadingLog(**facts["log"]), part.renumbered)
        lost.include(LostText(**facts["lost"]))
    require(counts.any(), f"{text.name} holds no text, only characters that are not printed.")
    np.save(into / "counts.npy", counts)
    write_json(
        into / "facts.json", starts | {"records": records, "log": asdict(log), "lost": asdict(lost)}
    )
