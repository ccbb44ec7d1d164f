"""What kind each character is, and the form in which it is compared, for whole arrays at once."""

import sys
import unicodedata
from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

Codes = NDArray[np.uint32]
Kinds = NDArray[np.uint8]

LETTER, UNSPACED, HAN, PUNCTUATION, SPACE = range(5)

_KINDS = {
    # Scripts that are written without spaces, and that we have no segmenter for.
    UNSPACED: r"\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}",
    HAN: r"\p{Han}",
    # BERT's idea of punctuation, and the NUL that stands between chunks.
    PUNCTUATION: r"\p{P}!-/:-@\[-`{-~\x00",
    SPACE: r"\s",
}


def codes_of(text: str) -> Codes:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype=np.uint32)


def text_of(codes: Codes) -> str:
    return codes.tobytes().decode("utf-32-le", "replace")


@cache
def kind_table() -> Kinds:
    """Return each code point's kind. Digits, marks and symbols count as letters."""
    everything = text_of(np.arange(sys.maxunicode + 1, dtype=np.uint32))
    table = np.full(len(everything), LETTER, dtype=np.uint8)
    for kind, pattern in _KINDS.items():
        for match in regex.finditer(f"[{pattern}]+", everything):
            table[match.start() : match.end()] = kind
    return table


@cache
def fold_table() -> Codes:
    """Return each code point without its case, accents, full width or curl."""
    table = np.arange(sys.maxunicode + 1, dtype=np.uint32)
    for code in (*range(0x2000), *range(0xFF00, 0xFF5F)):
        base, *marks = list(unicodedata.normalize("NFKD", chr(code).casefold()))
        if all(map(unicodedata.combining, marks)):
            table[code] = ord(base)
    table[codes_of("‘’“”‐‑–")] = codes_of("''\"\"---")
    table[kind_table() == SPACE] = ord(" ")
    return table
