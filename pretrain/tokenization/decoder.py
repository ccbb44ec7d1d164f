"""What each token id spells, for WordPiece, byte-level BPE and SentencePiece vocabularies."""

import re
from functools import cached_property
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from pretrain.arrays import Flags, Ints, offsets
from pretrain.tokenization.backend import text_tokenizer
from pretrain.tokenization.characters import HAN, codes_of, kind_table
from pretrain.tokenization.encoded import BETWEEN_CHUNKS, Encoded
from pretrain.tokenization.pipelines import has_whole_words

_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
# Byte-level vocabularies write the bytes that print as themselves, and number the others from 256.
_PRINTING = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _PRINTING} | {
    chr(0x100 + number): byte for number, byte in enumerate(sorted({*range(256)} - {*_PRINTING}))
}


class TokenDecoder:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.unknown_id: int | None = tokenizer.unk_token_id
        backend = tokenizer.backend_tokenizer
        self._prefix = getattr(backend.model, "continuing_subword_prefix", None)
        self._suffix = getattr(backend.model, "end_of_word_suffix", None)
        self._byte_level = "ByteLevel" in repr(backend.decoder)
        self._whole_words = has_whole_words(tokenizer)

    @cached_property
    def backend_tokenizer(self) -> Tokenizer:
        return text_tokenizer(self._tokenizer)

    @cached_property
    def continues(self) -> Flags:
        """Whether each token is marked, as with `##`, as the rest of a word."""
        return np.array([self._continues(token) for token in self._tokens])

    @cached_property
    def blank(self) -> Flags:
        """Whether each token is line ends and nothing more."""
        return np.array([written.isspace() and b"\n" in written for written in self._bytes])

    def label(self, token_id: int) -> str:
        """Return a token for people to read. Part of a character shows as its bytes."""
        if self._prefix:
            return self._tokens[token_id]
        return self._bytes[token_id].decode(errors="backslashreplace").strip(" ") or "_"

    def text(self, ids: Ints) -> str:
        return b"".join(self._bytes[index] for index in ids.tolist()).decode(errors="replace")

    def encoded(self, ids: Ints, lengths: Ints) -> Encoded:
        """Rebuild chunks from their ids, for when the text itself is no longer at hand."""
        between = len(self._bytes) - 1
        everything = np.insert(ids, np.cumsum(lengths), between)
        written = b"".join(map(self._bytes.__getitem__, everything.tolist()))
        text = written.decode(errors="surrogateescape")
        codes = codes_of(text)
        stray = (codes >= 0xDC80) & (codes <= 0xDCFF)  # a byte of a character that was cut
        ends = np.cumsum(np.where(stray, 1, np.digitize(codes, [0, 0x80, 0x800, 0x10000])))
        sizes = self._sizes[everything]
        chunk_ends = np.searchsorted(ends, np.cumsum(sizes)[everything == between]) + 1
        firsts, sizes = offsets(sizes)[everything != between], sizes[everything != between]
        return Encoded(
            re.sub("[\udc80-\udcff]", "\ufffd", text),
            ids,
            np.searchsorted(ends, firsts, side="right"),
            np.searchsorted(ends, firsts + sizes) + 1,
            lengths,
            np.append(0, chunk_ends[:-1]),
        )

    @cached_property
    def _tokens(self) -> list[str]:
        vocabulary = self._tokenizer.get_vocab()
        tokens = [" "] * (max(vocabulary.values()) + 1)
        for token, index in vocabulary.items():
            tokens[index] = token
        return tokens

    @cached_property
    def _bytes(self) -> list[bytes]:
        return [*map(self._spell, self._tokens), BETWEEN_CHUNKS.encode()]

    @cached_property
    def _sizes(self) -> Ints:
        return np.fromiter(map(len, self._bytes), np.int64)

    def _continues(self, token: str) -> bool:
        return bool(self._prefix and token.startswith(self._prefix) and token != self._prefix)

    def _spell(self, token: str) -> bytes:
        if token == self._tokenizer.unk_token:
            return " \ufffd ".encode()
        if self._byte_level and _BYTES.keys() >= set(token):
            return bytes(map(_BYTES.__getitem__, token))
        if self._whole_words:
            return f" {token}".encode()
        if self._prefix:
            if self._continues(token):
                return token.removeprefix(self._prefix).encode()
            return (token if kind_table()[ord(token[0])] == HAN else f" {token}").encode()
        if match := _BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(match[1])
        return token.replace(self._suffix or "▁", " ").encode()
