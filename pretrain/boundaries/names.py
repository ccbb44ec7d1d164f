"""Entities without a model: capitalised runs in English, and jieba's name tags in Chinese."""

from collections.abc import Iterator

import regex

from pretrain.arrays import Span
from pretrain.boundaries.segmentation import Segmenter
from pretrain.masking.documents import Tags
from pretrain.tokenization.characters import HAN
from pretrain.tokenization.encoded import Encoded, tags_of_characters

_TITLE = r"(?:Mr|Mrs|Ms|Dr|St|Prof|Mt|Gen|Col|Capt|Rev|\p{Lu})\."
_CAPITALISED = r"(?!I\b)\p{Lu}[\p{Latin}\p{Cyrillic}\p{Greek}\p{M}\d]*+"
_LINK = r"(?: ?- ?|['’]| +(?:(?:of the|of|de|la|van|von|der|&) +)?)"
_LEADING_WORD = rf"(?:(?!I\.){_TITLE} ?|{_CAPITALISED}{_LINK})(?={_CAPITALISED})"
_RUN = regex.compile(rf"(?<![\p{{Ll}}\p{{Lu}}\d])(?:{_LEADING_WORD}){{0,9}}{_CAPITALISED}")
_OPENS_SENTENCE = regex.compile(r"(?<=(?:^|[.!?:\n\x00\"“‘(]|\s')[\s\"”’')]{0,8})")
_FIRST_WORD = regex.compile(rf"{_CAPITALISED}{_LINK}?")
# Capitalised at the start of a sentence, these would join the name that follows them.
_OPENERS = """
    a after all also although an and are as at because before both but by can could dear did do
    does even for from had has have here how however if in is let like meanwhile no nor not now of
    oh on once only or perhaps poor see since so still that the then there these this those though
    thus to unless until use was were what when where whether while why will with would yet
"""
# People, places, organisations and other proper names.
_NAME_TAGS = frozenset(["nr", "nrt", "nrfg", "ns", "nt", "nz"])


class NameFinder:
    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter

    def __call__(self, encoded: Encoded, words: Tags) -> Tags:
        spans = list(capitalised_runs(encoded.text))
        if (encoded.kinds == HAN).any():
            # Only runs with Chinese count, or C++ would be a name just in a batch that has some.
            runs = self._tagged_runs(encoded.text)
            spans += [run for run in runs if HAN in encoded.kinds[slice(*run)]]
        return tags_of_characters(encoded, spans)

    def _tagged_runs(self, text: str) -> list[Span]:
        """Find jieba's names. Names that touch become one, such as a city and its district."""
        spans: list[Span] = []
        stop = 0
        for word, tag in self._segmenter.jieba.tag(text):
            start, stop = stop, stop + len(word)
            if tag in _NAME_TAGS:
                if spans and text[spans[-1][1] : start][:2] in ("", "·", "•", "・"):
                    start, _ = spans.pop()
                spans.append((start, stop))
        return spans


def capitalised_runs(text: str) -> Iterator[Span]:
    openers = set(_OPENERS.split())
    for run in _RUN.finditer(text):
        start, stop = run.span()
        if _OPENS_SENTENCE.match(text, start):
            first = _FIRST_WORD.match(text, start, stop)
            assert first is not None
            if first.end() == stop or first[0].split()[0].lower() in openers:
                start = first.end()  # its capital says nothing
        if start < stop:
            yield start, stop
