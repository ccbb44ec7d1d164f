"""Finding a lexicon's phrases in text, whatever their case, accents and spacing."""

from collections.abc import Sequence

import numpy as np
from ahocorasick_rs import AhoCorasick

from pretrain.arrays import Ints
from pretrain.masking.documents import Tags
from pretrain.tokenization.characters import (
    LETTER,
    SPACE,
    Codes,
    codes_of,
    fold_table,
    kind_table,
    text_of,
)
from pretrain.tokenization.encoded import (
    BETWEEN_CHUNKS,
    Encoded,
    tags_of_characters,
    without_overlaps,
)


class Lexicon:
    def __init__(self, phrases: Sequence[str]) -> None:
        self._phrases = phrases
        compared, _ = _skeleton(codes_of(BETWEEN_CHUNKS.join(phrases)))
        self._automaton = AhoCorasick(sorted(set(compared.split(BETWEEN_CHUNKS)) - {""}))

    def __reduce__(self) -> tuple[type, tuple[Sequence[str]]]:
        return Lexicon, (self._phrases,)  # the automaton cannot be pickled

    def __call__(self, encoded: Encoded, words: Tags) -> Tags:
        compared, origins = _skeleton(encoded.codes)
        matches = self._automaton.find_matches_as_indexes(compared, overlapping=True)
        _, firsts, ends = np.array(matches, dtype=np.int64).reshape(-1, 3).T
        starts, stops = origins[firsts], origins[ends - 1] + 1
        # "art" is not in "party". Chinese may match anywhere: a lexicon outranks the segmenter.
        letters = encoded.kinds == LETTER
        within_word = np.append(False, letters[:-1] & letters[1:])
        whole = ~within_word[starts] & ~within_word[stops]
        spans = without_overlaps(starts[whole], stops[whole], encoded.origins)
        return tags_of_characters(encoded, np.transpose(spans))


def _skeleton(codes: Codes) -> tuple[str, Ints]:
    """Return the folded text, with spaces only between letters, and each character's origin."""
    kinds = kind_table()[codes]
    solid = np.flatnonzero(kinds != SPACE)
    letters = kinds[solid] == LETTER
    kept = kinds != SPACE
    kept[solid[:-1][letters[:-1] & letters[1:]] + 1] = True
    return text_of(fold_table()[codes[kept]]), np.flatnonzero(kept)
