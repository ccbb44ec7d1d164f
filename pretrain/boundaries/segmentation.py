"""Words and sentences. They are found in the text and mapped to tokens, for any tokenizer.

A word is a run of letters and digits, a punctuation mark, or a Chinese word as jieba cuts it.
A token that spans two words makes them one. A sentence ends at a line end, and at English and
Chinese closing punctuation.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import regex

from pretrain.arrays import Flags, offsets
from pretrain.masking.documents import INSIDE, JOINED, OPENING, Tags
from pretrain.readers.word_lists import DictionaryEntry
from pretrain.tokenization.characters import HAN, PUNCTUATION, SPACE
from pretrain.tokenization.decoder import TokenDecoder
from pretrain.tokenization.encoded import Encoded

_CLOSERS = "[\"'”’»)\\]」』）》】]*+"
# A full stop after a title or an initial.
_ABBREVIATED = r"(?<=\b(?:Mrs?|Ms|Dr|Prof|St|Jr|Sr|Messrs|vs|Fig|No|e\.g|i\.e|\p{Lu}))\.(?![.!?])"
SENTENCE_END = regex.compile(
    rf"(?:\n|[。！？]++[.!?]*+{_CLOSERS}"
    rf"|(?<![.!?…])(?!{_ABBREVIATED})[.!?…]++{_CLOSERS}(?=\s++\P{{Ll}}|\p{{Han}})"
    # Text in lower case throughout: a lone full stop before a word still ends a sentence.
    rf"|(?<![.!?…])(?!{_ABBREVIATED})[.!?](?=\s))"
    r"(?:[^\S\n]*+\n)*+"  # or a line end would be a sentence of its own
)


class Segmenter:
    def __init__(
        self, token_decoder: TokenDecoder, dictionary: Sequence[DictionaryEntry] = ()
    ) -> None:
        self._token_decoder, self._dictionary = token_decoder, dictionary

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Segmenter, (self._token_decoder, self._dictionary)  # jieba cannot be pickled

    def __call__(self, encoded: Encoded) -> Tags:
        words = np.cumsum(self.word_starts(encoded))
        reached = np.maximum.accumulate(words[encoded.stops - 1])
        joined = self._token_decoder.continues[encoded.ids]
        joined[1:] |= words[encoded.starts[1:]] <= reached[:-1]
        joined[encoded.firsts] = False

        letters = np.append(0, np.cumsum(encoded.kinds < PUNCTUATION))
        is_word = letters[encoded.stops] > letters[encoded.starts]
        is_word &= encoded.ids != self._token_decoder.unknown_id
        tags: Tags = (joined * JOINED | is_word * INSIDE).astype(np.uint8)
        tags[encoded.firsts] |= OPENING
        return tags

    def word_starts(self, encoded: Encoded) -> Flags:
        """Flag the characters that start a word. As in most tokens, a space joins the next word."""
        before, here = encoded.kinds[:-1], encoded.kinds[1:]
        starts = (here >= PUNCTUATION) | (before == PUNCTUATION)
        if (encoded.kinds == HAN).any():
            cuts = np.zeros(len(encoded.text), dtype=bool)
            words = self.jieba.cut(_capitals(encoded.text))
            cuts[offsets(np.fromiter(map(len, words), np.int64))] = True
            starts |= cuts[1:] & ((before == HAN) | (here == HAN))
        return np.append(True, starts & (before != SPACE))

    @cached_property
    def jieba(self) -> Any:
        import rjieba  # only now: importing it loads a dictionary that English has no use for

        if not self._dictionary:
            return rjieba
        jieba = rjieba.Jieba()
        for entry in self._dictionary:
            for word in dict.fromkeys([entry.word, _capitals(entry.word)]):
                jieba.add_word(word, entry.frequency, entry.tag)
        return jieba


def _capitals(text: str) -> str:
    """Upper-case ASCII alone, which keeps every offset. jieba knows T恤 only with a capital."""
    return text.encode().upper().decode()


def find_sentences(encoded: Encoded, _: Tags) -> Tags:
    ends = np.fromiter((match.end() for match in SENTENCE_END.finditer(encoded.text)), np.int64)
    # By its last character, since a token may begin with the space or line end before it.
    sentences = np.searchsorted(ends, encoded.stops - 1, side="right")
    tags: Tags = ((np.diff(sentences, prepend=-1) == 0) * JOINED | INSIDE).astype(np.uint8)
    tags[encoded.firsts] = INSIDE
    return tags
