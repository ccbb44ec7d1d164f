"""Sentences: they end at line ends, and at English and Chinese closing punctuation."""

import numpy as np
import regex

from pretrain.masking.documents import INSIDE, JOINED, Tags
from pretrain.words.encoded import Encoded

_CLOSERS = "[\"'”’»)\\]」』）》】]*+"
# A full stop after a title or an initial.
_ABBREVIATED = r"(?<=\b(?:Mrs?|Ms|Dr|Prof|St|Jr|Sr|Messrs|vs|Fig|No|e\.g|i\.e|\p{Lu}))\.(?![.!?])"
_END = regex.compile(
    rf"(?:\n|[。！？]++[.!?]*+{_CLOSERS}"
    rf"|(?<![.!?…])(?!{_ABBREVIATED})[.!?…]++{_CLOSERS}(?=\s++\P{{Ll}}|\p{{Han}})"
    # Text in lower case throughout: a lone full stop before a word still ends a sentence.
    rf"|(?<![.!?…])(?!{_ABBREVIATED})[.!?](?=\s))"
    r"(?:[^\S\n]*+\n)*+"  # or a line end would be a sentence of its own
)


def find_sentences(encoded: Encoded, _: Tags) -> Tags:
    ends = np.fromiter((match.end() for match in _END.finditer(encoded.text)), np.int64)
    # By its last character, since a token may begin with the space or line end before it.
    sentences = np.searchsorted(ends, encoded.stops - 1, side="right")
    tags: Tags = ((np.diff(sentences, prepend=-1) == 0) * JOINED | INSIDE).astype(np.uint8)
    return tags
